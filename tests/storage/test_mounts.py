"""A mount that fails is an outage, whichever reader meets it. A preloaded library fails reads."""

import ctypes
import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastio
from fastio.augment import TrimSilence
from fastio.errors import OutageError
from fastio.storage import blocks, mounts, retrying
from tests.corpus.helpers import RATE, encoded, write, write_tar

FAILING_READS = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
atomic_int faults, code;
static int fails(int descriptor) {
  char link[64], path[4096] = "";
  if (faults <= 0) return 0;
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/drive/")) return 0;
  // Several threads read, and only one of them may take the last fault.
  for (int left = faults; left > 0;)
    if (atomic_compare_exchange_weak(&faults, &left, left - 1)) return errno = code, 1;
  return 0;
}
ssize_t read(int d, void* out, size_t n) { return fails(d) ? -1 : syscall(SYS_read, d, out, n); }
ssize_t pread(int d, void* out, size_t n, off_t at) {
  return fails(d) ? -1 : syscall(SYS_pread64, d, out, n, at);
}
ssize_t pread64(int d, void* out, size_t n, off64_t at) { return pread(d, out, n, at); }
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
def test_a_failing_mount_is_never_a_bad_row(tmp_path):
    library = tmp_path / "failing.so"
    compiler = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(compiler, input=FAILING_READS, text=True, check=True)
    settings = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}
    subprocess.run(
        [sys.executable, "-m", __name__, tmp_path], env=os.environ | settings, check=True
    )


def fail_reads(count, code=errno.EIO):
    """Gives how many of the earlier faults were left."""
    faults = ctypes.c_int.in_dll(process := ctypes.CDLL(None), "faults")
    left, faults.value, ctypes.c_int.in_dll(process, "code").value = faults.value, count, code
    return left


def write_corpora(drive):
    clips = {f"{n}.wav": encoded(1, n) for n in range(4)}
    files = [{"path": str(write(drive / name, clip))} for name, clip in clips.items()]
    pq.write_table(pa.table({"audio": list(clips.values())}), drive / "s.parquet")
    shards = [write_tar(drive / "s.tar", clips), write_tar(drive / "s.tgz", clips, "w:gz")]
    segments = [row | {"offset": 0.25, "duration": 0.5} for row in files]
    corpora = [*map(fastio.Corpus.from_records, (files, segments))]
    return [*corpora, *map(fastio.Corpus, [*shards, drive / "s.parquet"])]


def dataset_of(corpus, **options):
    return fastio.SpeechDataset(
        corpus, sample_rate=RATE, on_error="skip", max_skipped_fraction=1, **options
    )


def audio_of(dataset):
    return [batch["audio"].numpy() for batch in fastio.Loader(dataset, 4, num_workers=0)]


def main(folder):
    retrying.MAX_PAUSE_SECONDS = retrying.FIRST_PAUSE_SECONDS = 0.001
    blocks.RETRY_SECONDS = 0
    corpora = write_corpora(folder / "drive")
    mounts._MOUNTS = write(folder / "mounts", f"server {folder}/drive nfs4 rw 0 0\n")
    for corpus in corpora:
        expected = audio_of(dataset_of(corpus))
        for code in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT):
            for read_ahead in (0, 2):
                dataset = dataset_of(corpus, read_ahead=read_ahead)
                fail_reads(3, code)
                np.testing.assert_array_equal(audio_of(dataset), expected)
                assert fail_reads(0) == 0 and not dataset.skipped_rows

    os.environ["FASTIO_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
    fail_reads(3)
    assert fastio.durations(row.path for row in corpora[1]).tolist() == [1] * 4
    assert fail_reads(3) == 0
    dataset = dataset_of(corpora[1], augment=TrimSilence())
    assert len(audio_of(dataset)[0]) == 4 and fail_reads(0) == 0

    os.environ[retrying.DEADLINE_VARIABLE] = "0.05"
    for corpus in corpora:
        dataset = dataset_of(corpus)
        fail_reads(1 << 30)
        with pytest.raises(OutageError, match="Input/output error"):
            audio_of(dataset)
        assert fail_reads(0) and not dataset.skipped_rows

    write(mounts._MOUNTS, "/dev/a / ext4 rw 0 0\n")
    dataset = dataset_of(corpora[1])
    fail_reads(1)
    assert len(audio_of(dataset)[0]) == 3 and len(dataset.skipped_rows) == 1


if __name__ == "__main__":
    main(Path(sys.argv[1]))

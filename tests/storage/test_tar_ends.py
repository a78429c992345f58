"""An unfinished download of a tar has its full size, with zeros in place of what is missing."""

import io
import subprocess
import tarfile
import warnings

import numpy as np
import pytest
import soundfile

import fastio
from fastio.errors import CorpusError, FastioWarning
from tests.storage import layouts

CLIPS = 40


def archive(order=("wav", "txt"), silence=0):
    """Its bytes up to the end mark, and the position of each header."""
    headers = []
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for number in range(CLIPS):
            noise = np.random.default_rng(number).uniform(0.1, 0.5, 30_000 + number)
            samples = np.append(noise, np.zeros(silence))
            soundfile.write(wav := io.BytesIO(), samples, 16000, format="WAV")
            for ending in order:
                headers.append(tar.offset)
                content = wav.getvalue() if ending == "wav" else b"word " * 200
                layouts.add(tar, f"{number}.{ending}", content)
        return file.getvalue(), headers


def padded(content, record_bytes=10240):
    return content + bytes(1024 + -(len(content) + 1024) % record_bytes)


def opened(tmp_path, content, name="a"):
    (path := tmp_path / f"{name}.tar").write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FastioWarning)
        return fastio.Corpus(path)


@pytest.mark.parametrize("order", [("wav", "txt"), ("txt", "wav")])
@pytest.mark.parametrize("record_bytes", [512, 10240, 1 << 20, 4 << 20])
def test_zeros_from_within_a_member_are_refused(tmp_path, order, record_bytes):
    content, headers = archive(order)
    size = len(padded(content, record_bytes))
    cuts = [size - (1 << 20), 1 << 20, *(headers[n] + 700 for n in (0, 1, 40, 41, -4, -3))]
    for cut in (cut for cut in cuts if cut < headers[-2]):
        with pytest.raises(CorpusError, match=r"\.tar is damaged.*zeros"):
            opened(tmp_path, content[:cut].ljust(size, b"\0"), cut)


def test_zeros_from_a_header_on_never_pass_without_a_word(tmp_path):
    content, headers = archive()
    for cut in headers[:-1:3]:
        with pytest.raises((CorpusError, FastioWarning), match="unfinished download"):
            opened(tmp_path, content[:cut].ljust(len(padded(content)), b"\0"), cut)


@pytest.mark.parametrize("member", [41, -1])
def test_a_transcript_that_ends_in_zeros_is_refused(tmp_path, member):
    content, headers = archive()
    cut = headers[member] + 1024
    with pytest.raises(CorpusError, match="zeros in place of text"):
        opened(tmp_path, padded(content[:cut] + bytes(512) + content[cut + 512 :]))


def test_nothing_but_zeros_is_refused(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(bytes(1 << 20))
    with pytest.raises(CorpusError, match="unfinished download"):
        fastio.Corpus(path, format="webdataset")


@pytest.mark.parametrize("record_bytes", [512, 5120, 10240])
def test_a_last_clip_may_end_in_silence(tmp_path, record_bytes):
    content, _ = archive(("txt", "wav"), silence=16000)
    assert len(opened(tmp_path, padded(content, record_bytes))) == CLIPS


@pytest.mark.parametrize("flags", ["", "-b1", "-b64", "-b126", "-b300", "-b2048", "-zb4096"])
@pytest.mark.filterwarnings("ignore:.*large record size")
def test_what_tar_writes_opens(tmp_path, flags):
    (tmp_path / "a.flac").write_bytes(layouts.encoded(0))
    (tmp_path / "a.txt").write_text("word", "utf-16")
    subprocess.run(
        ["tar", *flags.split(), "-cf", "s.tar", "a.flac", "a.txt"], cwd=tmp_path, check=True
    )
    assert [row.text for row in fastio.Corpus(tmp_path / "s.tar")] == ["word"]

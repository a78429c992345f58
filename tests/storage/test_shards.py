"""Shards of every layout, read in place from a disk and from each kind of store."""

import io
import logging
import os
import shutil
import tarfile

import numpy as np
import pytest

import fastio
from fastio.corpus.store import scanning
from fastio.errors import AudioError, CorpusError, FastioWarning
from tests.loading.helpers import eventually
from tests.storage import layouts

LAYOUTS = ["emilia", "gzipped", "wenet", "shar", "parquet", "nemo", "nemo_sharded"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    known = {}

    def write(layout):
        if layout not in known:
            folder = tmp_path_factory.mktemp(layout)
            known[layout] = folder, *getattr(layouts, layout)(folder)
        return known[layout]

    return write


@pytest.fixture
def upload(server, written):
    """Gives a layout's folder on the server, the name of its source there, and its rows."""

    def copy(layout):
        folder, name, rows = written(layout)
        return (
            shutil.copytree(folder, server.root / "hub/o/n/set", copy_function=shutil.copy),
            name,
            rows,
        )

    return copy


def assert_rows(source, rows):
    dataset = fastio.SpeechDataset(source)
    assert dataset.corpus.durations == pytest.approx([len(row[2]) / 16000 for row in rows])
    found = [
        (id_, text, audio[:length])
        for batch in fastio.Loader(dataset, 5)
        for id_, text, audio, length in zip(
            batch["ids"], batch["text"], batch["audio"], batch["audio_lens"], strict=True
        )
    ]
    assert [row[:2] for row in found] == [row[:2] for row in rows]
    for row, expected in zip(found, rows, strict=True):
        np.testing.assert_array_equal(row[2], expected[2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_store_gives_the_rows_that_the_layouts_library_reads(server, upload, layout):
    folder, name, rows = upload(layout)
    buckets = ["s3://hub/o/n/set", "gs://hub/o/n/set", "hf://datasets/o/n/set"]
    for root in [folder, f"{server.url}/hub/o/n/set", *buckets]:
        assert_rows(f"{root}/{name}", rows)
    for root in [folder, buckets[0]]:
        assert_rows(root, rows)


def test_patterns_in_a_bucket(upload):
    rows = upload("emilia")[2]
    assert_rows("s3://hub/o/**/*.tar", rows)
    assert_rows("hf://datasets/o/n/*/EN-B*1.tar", rows[4:8])
    assert_rows("s3://hub/o/n/set/EN-B0000?[12].tar", rows[4:])
    with pytest.raises(CorpusError, match=r"s3://hub/o/\*\.tar: no object matches"):
        fastio.Corpus("s3://hub/o/*.tar")


def test_moto(written, server, monkeypatch, caplog):
    import boto3
    from moto.server import ThreadedMotoServer

    caplog.set_level(logging.ERROR, "werkzeug")
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{moto.get_host_and_port()[1]}")
        monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="speech")
        for layout in ("emilia", "parquet"):
            folder, _, rows = written(layout)
            for path in folder.iterdir():
                client.upload_file(path, "speech", f"{layout} é+/{path.name}")
            assert_rows(f"s3://speech/{layout} é+", rows)
    finally:
        moto.stop()


def test_signed_urls_are_kept_out_of_paths_and_scans(server, upload):
    _, name, rows = upload("emilia")
    url = f"{server.url}/hub/o/n/set/{name}"
    assert_rows(f"{url}?Signature=a%2Fb", rows)
    assert all(target.endswith("?Signature=a%2Fb") for target in server.targets)
    assert fastio.Corpus(f"{url}?Signature=other")[0].path.endswith("EN-B000000.tar")
    assert (
        sum(target.endswith("other") for target in server.targets) == 4
    )  # Versions and the format.


def test_parquet_with_durations_is_indexed_without_its_audio(server):
    import pyarrow as pa
    import pyarrow.parquet as pq

    clips = [{"bytes": os.urandom(500_000), "path": f"{n}.wav"} for n in range(8)]
    table = pa.table({"audio": clips, "text": ["a"] * 8, "duration": [1.5] * 8})
    pq.write_table(table, server.root / "a.parquet", row_group_size=4)
    assert fastio.Corpus(f"{server.url}/a.parquet").durations.tolist() == [1.5] * 8
    assert server.sent_bytes < 400_000


def test_shars_fields_and_arrays_in_remote_shards(server, upload):
    upload("shar")
    assert fastio.Corpus("s3://hub/o/n/set")[5]["mood"] == "calm"
    np.save(vector := io.BytesIO(), np.float32([1, 2]))
    with tarfile.open(server.root / "a.tar", "w") as tar:
        layouts.add(tar, "a.flac", layouts.encoded(0))
        layouts.add(tar, "a.txt", b"A.")
        layouts.add(tar, "a.xvector.npy", vector.getvalue())
    assert fastio.Corpus(f"{server.url}/a.tar")[0]["xvector"].tolist() == [1, 2]


def test_shar_shards_that_do_not_match_are_refused(upload):
    folder, _, _ = upload("shar")
    shutil.copy(folder / "recording.000001.tar", folder / "recording.000000.tar")
    with pytest.raises(CorpusError, match=r"has 'cut4\.flac' for the cut 'cut0'"):
        fastio.Corpus(folder)


@pytest.mark.parametrize("layout", ["emilia", "gzipped", "parquet"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_replaced_shard_is_an_error_until_the_corpus_is_opened_again(upload, layout, is_remote):
    folder, name, rows = upload(layout)
    source = f"{'s3://hub/o/n/set' if is_remote else folder}/{name}"
    dataset = fastio.SpeechDataset(source, sample_rate=16000)
    first, second, _ = sorted(folder.iterdir())
    shutil.copy(second, first)
    with pytest.raises(AudioError, match=f"{first.name} .*has changed since it was indexed"):
        dataset[1]
    assert_rows(source, rows[4:8] + rows[4:])


@pytest.mark.parametrize(
    ("lack", "message"), [("has_validators", "neither ETag"), ("has_ranges", "range of bytes")]
)
def test_a_server_that_cannot_serve_shards_is_refused(server, lack, message):
    with tarfile.open(server.root / "a.tar", "w") as tar:
        layouts.add(tar, "a.wav", bytes(9 << 20))
    setattr(server, lack, False)
    with pytest.raises(CorpusError, match=rf"{server.url}/a\.tar: .*{message}"):
        fastio.Corpus(f"{server.url}/a.tar")


def test_an_interrupted_scan_goes_on_where_it_was(server, upload):
    _, name, rows = upload("emilia")
    server.failures["hub/o/n/set/EN-B000002.tar"] = [403]
    with pytest.raises(CorpusError, match=r"EN-B000002\.tar: 403"):
        fastio.Corpus(f"s3://hub/o/n/set/{name}")
    server.clear()
    assert len(fastio.Corpus(f"s3://hub/o/n/set/{name}")) == len(rows)
    assert server.downloads == 2  # That shard, and the start of the first for its format.


def test_helper_processes_make_the_same_scans(upload, monkeypatch):
    folder, _, rows = upload("emilia")
    monkeypatch.setattr(scanning, "_BYTES_FOR_A_HELPER", 1)
    monkeypatch.setattr(scanning, "usable_cores", lambda: 2)

    def wait_for_the_helper(scan):
        assert eventually(lambda: scan.is_done)
        return scan.memo.read()[1]

    monkeypatch.setattr(scanning.Scan, "result", wait_for_the_helper)
    assert_rows(folder, rows)


@pytest.mark.parametrize("damage", ["cut", "zeros to the end", "a hole", "two in one"])
def test_a_damaged_tar_never_loses_rows_silently(tmp_path, damage):
    with tarfile.open(path := tmp_path / "a.tar", "w") as tar:
        layouts.add(tar, "a.flac", layouts.encoded(0))
        second = tar.offset
        layouts.add(tar, "b.wav", layouts.encoded(4000, "WAV"))
    whole = path.read_bytes()
    rest = {
        "cut": b"",
        "zeros to the end": bytes(len(whole) - second),
        "a hole": bytes(4096) + whole[second + 4096 :],
        "two in one": whole[second:] + whole,
    }
    path.write_bytes(whole[:second] + rest[damage])
    with pytest.raises(CorpusError, match=r"a\.tar is damaged"):
        fastio.Corpus(path)


def test_a_shard_without_members_adds_no_row(upload):
    folder, _, rows = upload("emilia")
    tarfile.open(folder / "EN-B000003.tar", "w").close()
    for source in (folder, "s3://hub/o/n/set"):
        assert_rows(source, rows)


def test_a_warning_names_the_url(server):
    with tarfile.open(server.root / "a.tar", "w") as tar:
        layouts.add(tar, "a.flac", layouts.encoded(0))
        layouts.add(tar, "b.txt", b"B.")
    with pytest.warns(FastioWarning, match=rf"^{server.url}/a\.tar: left out 1"):
        fastio.Corpus(f"{server.url}/a.tar")


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r"), ("utf-16", "\r\n")])
def test_a_list_of_shards_as_people_save_it(upload, encoding, end):
    folder, name, rows = upload("wenet")
    lines = ["", *(folder / name).read_text().splitlines()]
    (folder / "DATA.TXT").write_bytes(end.join(lines).encode(encoding))
    assert_rows(folder / "DATA.TXT", rows)

"""Stores as they really answer, and shards whose times change but whose bytes do not."""

import errno
import gzip
import os
import shutil

import fsspec
import pytest
import soundfile
from fsspec.registry import known_implementations

import fastio
from fastio.corpus.store import scanning
from fastio.errors import AudioError, CorpusError, MissingDependencyError, StorageError
from fastio.storage import memo, versions
from tests.storage import layouts
from tests.storage.test_index import command
from tests.storage.test_shards import assert_rows

ROWS = [(str(n), f"Clip {n}.", layouts.samples(n)) for n in range(5)]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def bucket(server):
    (folder := server.root / "bucket/set").mkdir(parents=True)
    return folder


def write_clips(folder, prefix="wavs/"):
    (folder / "wavs").mkdir()
    for n in range(len(ROWS)):
        (folder / f"wavs/{n}.wav").write_bytes(layouts.encoded(n, "WAV"))
    lines = (f"{prefix}{name}.wav,{text}\n" for name, text, _ in ROWS)
    (folder / "list.csv").write_text("path,text\n" + "".join(lines))


@pytest.mark.parametrize("source", ["s3://bucket/set", "gs://bucket/*/*.tar", "s3://bucket/set/*"])
def test_a_listing_in_pages_without_tokens_is_whole(server, bucket, source):
    rows, server.page_keys = layouts.emilia(bucket)[1], 2
    assert_rows(source, rows)
    server.page_keys = 0
    with pytest.raises(CorpusError, match="cut short"):
        fastio.Corpus(source)


def test_etags_that_are_listed_without_quotes(server, bucket):
    server.listed_etag = lambda path: path.stat().st_mtime_ns
    assert_rows("s3://bucket/set", layouts.emilia(bucket)[1])


@pytest.mark.parametrize("form", ["relative", "above", "absolute", "audio_root", "shards", "list"])
def test_a_folders_signature_reaches_its_audio_and_no_file(server, bucket, form):
    base, signature = f"{server.url}/bucket/set", "sv=1&sr=c&sig=SECRET"
    server.refuses = lambda name, query: query != signature
    prefix = {"above": "../set/wavs/", "absolute": f"{base}/wavs/"}.get(form, "wavs/")
    write_clips(bucket, prefix)
    if form == "audio_root":
        local = shutil.move(bucket / "list.csv", server.root)
        assert_rows(fastio.Corpus(local, audio_root=f"{base}?{signature}"), ROWS)
    elif form in ("shards", "list"):
        name, rows = (layouts.nemo if form == "shards" else layouts.wenet)(bucket)
        assert_rows(f"{base}/{name}?{signature}", rows)
    else:
        assert_rows(f"{base}/list.csv?{signature}", ROWS)
    for folder, _, names in os.walk(os.environ["FASTIO_CACHE_DIR"]):
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                assert b"SECRET" not in file.read()


def test_a_signature_for_the_manifest_alone_is_not_sent_for_public_audio(server, bucket):
    write_clips(bucket)
    server.refuses = lambda name, query: query and not name.endswith("list.csv")
    assert_rows(f"{server.url}/bucket/set/list.csv?Signature=a", ROWS)


def test_a_signature_is_sent_to_no_other_server(server, bucket):
    with type(server)(server.root).running() as other:
        write_clips(bucket, f"{other.url}/bucket/set/wavs/")
        assert_rows(f"{server.url}/bucket/set/list.csv?sig=SECRET", ROWS)
        assert other.targets and not any("SECRET" in target for target in other.targets)


@pytest.mark.parametrize("how", ["stored", "on the fly"])
def test_a_content_encoding_is_undone(server, bucket, how, tmp_path_factory):
    write_clips(bucket)
    server.gzips, url = how, f"{server.url}/bucket/set"
    for path in bucket.rglob("*.*") if how == "stored" else ():
        path.write_bytes(gzip.compress(path.read_bytes()))
    command(f"{url}/list.csv", "--out", index := tmp_path_factory.mktemp("index"))
    assert_rows(index, ROWS)
    segment = [{"path": f"{url}/wavs/1.wav", "offset": 0.1, "duration": 0.1}]
    audio = fastio.SpeechDataset(fastio.Corpus.from_records(segment))[0]["audio"]
    assert audio.tolist() == layouts.samples(1)[1600:3200].tolist()


def test_a_content_encoding_that_unpacks_to_too_much_is_refused(server):
    server.gzips = "stored"
    (server.root / "a.wav").write_bytes(gzip.compress(bytes(80 << 20), 6))
    with pytest.raises(AudioError, match="out of all proportion"):
        fastio.durations([f"{server.url}/a.wav"])


@pytest.mark.parametrize("layout", ["emilia", "gzipped", "parquet", "shar", "nemo", "clips"])
def test_other_schemes_come_through_fsspec(tmp_path, layout):
    name, rows = (
        (write_clips(tmp_path) or "list.csv", ROWS)
        if layout == "clips"
        else getattr(layouts, layout)(tmp_path)
    )
    memory = fsspec.filesystem("memory")
    memory.put(f"{tmp_path}/", f"/{tmp_path.name}/set", recursive=True)
    try:
        for root in (f"memory://{tmp_path.name}/set", f"file://{tmp_path}"):
            assert_rows(f"{root}/{name}", rows)
            assert_rows(root, rows)
    finally:
        memory.rm(f"/{tmp_path.name}", recursive=True)


def test_a_real_fsspec_client_waits_out_an_outage(server, bucket, monkeypatch):
    rows = layouts.emilia(bucket)[1]
    settings = {"endpoint_url": server.url, "skip_instance_cache": True}
    settings["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    monkeypatch.setitem(fsspec.config.conf, "s3a", settings)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    server.failures["bucket/set/EN-B000001.tar"] = [503] * 3
    assert_rows("s3a://bucket/set", rows)
    assert not server.failures["bucket/set/EN-B000001.tar"]


def test_a_scheme_without_its_package_is_named(monkeypatch):
    absent = {"class": "not_installed.System", "err": "Install not_installed"}
    monkeypatch.setitem(known_implementations, "cloud", absent)
    with pytest.raises(MissingDependencyError, match="Install not_installed"):
        fastio.Corpus("cloud://container/list.csv")
    with pytest.raises(CorpusError, match="knows the scheme nowhere://"):
        fastio.Corpus("nowhere://container/list.csv")


def test_a_bucket_has_the_siblings_and_contents_that_a_folder_has(bucket):
    write_clips(bucket)
    (bucket / "wav.scp").write_text("".join(f"{n} wavs/{n}.wav\n" for n, *_ in ROWS))
    (bucket / "text").write_text("".join(f"{n} {text}\n" for n, text, _ in ROWS))
    (bucket / "ids.txt").write_text("".join(f"{n}|{text}\n" for n, text, _ in ROWS))
    for name in ("wav.scp", "ids.txt"):
        assert_rows(f"s3://bucket/set/{name}", ROWS)
    (tables := bucket.with_name("tables")).mkdir()
    rows = layouts.parquet(tables)[1]
    for path in list(tables.iterdir()):
        path.rename(path.with_suffix(".tar"))
    assert_rows("s3://bucket/tables", rows)


def chmod(path):
    path.chmod(0o400)


def hard_link(path):
    os.link(path, path.parents[1] / f"backup-{path.name}")


def restore(path):
    os.replace(shutil.copy2(path, path.with_name("copy")), path)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("layout", ["emilia", "gzipped", "parquet"])
def test_a_local_shard_is_read_while_its_bytes_are_the_same(bucket, monkeypatch, layout, is_large):
    if is_large:
        monkeypatch.setattr(versions, "WHOLE_CHECKSUM_BYTES", 0)
        monkeypatch.setattr(versions, "_END_BYTES", 100)
    rows = getattr(layouts, layout)(bucket)[1]
    corpus = fastio.Corpus(bucket)
    command(bucket, "--out", index := bucket.with_name("index"))
    for change in (chmod, hard_link, restore, os.utime):
        for path in list(bucket.iterdir()):
            change(path)
        assert_rows(corpus, rows)
        if not (is_large and change is os.utime):
            with monkeypatch.context() as patch:
                patch.delattr(scanning.Scan, "made")
                assert_rows(index, rows)
                assert_rows(bucket, rows)
    if is_large:  # Samples cannot show that no transcript was corrected.
        with pytest.raises(CorpusError, match="has changed"):
            fastio.Corpus(index)
    before, content = (path := min(bucket.iterdir())).stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.chmod(0o600)
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(AudioError, match="has changed"):
        assert_rows(corpus, rows)


def test_an_index_outlasts_a_chmod_of_its_manifest(bucket):
    write_clips(bucket)
    command(bucket / "list.csv", "--out", index := bucket.with_name("index"))
    chmod(bucket / "list.csv")
    soundfile.write(bucket / "wavs/unlisted.wav", [0.0], 16000)
    assert_rows(index, ROWS)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        *((source, "index") for source in ("{}/set", "s3://bucket/set", "s3://bucket/*/*.tar")),
        *((source, "bucket/set/index") for source in ("{}/set", "{}/set/*.tar")),
    ],
)
def test_an_index_refuses_an_added_shard_unless_it_is_a_snapshot(server, bucket, source, out):
    rows, index = layouts.emilia(bucket)[1], server.root / out
    command(source := source.format(bucket.parent), "--out", index)
    (bucket / "README.md").write_text("Notes.")
    assert_rows(index, rows)
    shutil.copy(bucket / "EN-B000000.tar", bucket / "EN-B000003.tar")
    with pytest.raises(CorpusError, match=r"holds other files.*keep_snapshot=True"):
        fastio.Corpus(index)
    assert_rows(fastio.Corpus(index, limits=fastio.Limits(keep_snapshot=True)), rows)
    command(source, "--out", index)
    assert len(fastio.Corpus(index)) == 16


@pytest.mark.parametrize("part", [["--shard", "0/2"], []])
def test_indexing_on_a_full_disk_is_an_error(bucket, monkeypatch, part):
    def full(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    layouts.emilia(bucket)
    monkeypatch.setattr(memo, "replacing", full)
    with pytest.raises(StorageError, match=r"index/scans: .*No space left") as caught:
        command(bucket, "--out", bucket.with_name("index"), *part)
    assert caught.value.kind == "no_room"


def test_what_a_killed_part_leaves_is_removed(bucket):
    layouts.emilia(bucket)
    command(bucket, "--out", index := bucket.with_name("index"), "--shard", "0/2")
    for folder in (index, index / "scans"):
        (folder / f".fastio-{'0' * 32}.partial").write_bytes(b"half")
    command(bucket, "--out", index, "--shard", "1/2")
    assert len(fastio.Corpus(index)) == 12 and not list(index.rglob("*.partial"))

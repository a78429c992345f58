"""The index: built once, shared, checked, and never stale. Its thresholds are lowered here."""

import dataclasses
import hashlib
import json
import os
import pickle
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import fastio
from fastio.cli import app
from fastio.corpus import reading
from fastio.corpus.store import columns, file, opening, schema
from fastio.corpus.store.columns import MappedStrings
from fastio.dataset import stored_tokens
from fastio.errors import CorpusError, FastioError, SettingError, TextError
from tests.cache.test_ray import run_on_ray
from tests.storage import layouts
from tests.storage.test_shards import assert_rows

ROWS = 3000
FIXTURE = Path(__file__).parent / "fixtures" / "index-v1"
KEYS_OF_VERSION_2 = {"track_sets", "clip_lists"}
EVERY_KIND = FIXTURE.with_name("index-v1-every-kind")


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(opening, "MIN_ROWS", 10)
    monkeypatch.setattr(opening, "_SMALL_BYTES", 0)
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 4)
    monkeypatch.setattr(stored_tokens, "_STEP_ROWS", 700)


@pytest.fixture
def reads(monkeypatch):
    """Gains an item whenever a source is really read."""
    calls, real = [], reading.read_source
    monkeypatch.setattr(reading, "read_source", lambda *given: calls.append(1) or real(*given))
    return calls


def row_of(n):
    row = {"audio_filepath": "a.flac", "id": f"u{n}", "text": f"row {'ab'[n % 2] * (n % 90)} é"}
    row |= {"offset": n % 7 / 100, "duration": 0.05 + n % 5 / 100, "speaker": f"s{n * 7 % 101}"}
    return row | ({"score": [n, 0.5]} if n % 3 else {})


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "a.flac").write_bytes(layouts.encoded(0))
    (tmp_path / "train.jsonl").write_text("\n".join(json.dumps(row_of(n)) for n in range(ROWS)))
    return tmp_path / "train.jsonl"


def unindexed(source, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(opening, "MIN_ROWS", 1 << 40)
        patch.setenv("FASTIO_CACHE_DIR", os.environ["FASTIO_CACHE_DIR"] + "-unindexed")
        return fastio.Corpus(source, **options)


def index_of(corpus):
    return corpus.table.texts.content.file.path


def command(*arguments):
    return CliRunner().invoke(app, ["index", *map(str, arguments)], catch_exceptions=False).output


def assert_same(corpus, plain):
    rows = [len(plain) - 1, 0, 1]
    assert list(corpus) == list(plain)
    assert repr(corpus) == repr(plain)
    assert corpus.rows(rows) == plain.rows(rows)
    assert str(corpus.extra_values("score", rows)) == str(plain.extra_values("score", rows))
    for name in ("ids", "texts", "speakers", "speaker_map"):
        assert getattr(corpus, name) == getattr(plain, name)
    np.testing.assert_array_equal(corpus.durations, plain.durations)


def test_an_indexed_corpus_is_the_same_corpus(manifest, monkeypatch, reads):
    plain, _, corpus = (unindexed(manifest, monkeypatch), *map(fastio.Corpus, [manifest] * 2))
    assert len(reads) == 2 and isinstance(corpus.table.texts, MappedStrings)
    assert corpus.fingerprint() == plain.fingerprint()
    for change in [
        lambda c: c,
        lambda c: c.filter(c.durations > 0.06)[::-2][5:],
        lambda c: c.select([7, 5, -1]),
        lambda c: c.split(0.3)[0],
        lambda c: c[:900] + c[2000:],
        lambda c: (
            c[:300]
            .joined(0.4, by="speaker")
            .with_column("score", range(len(c[:300].joined(0.4, by="speaker"))))
        ),
        lambda c: pickle.loads(pickle.dumps(c[100:])),
    ]:
        assert_same(change(corpus), change(plain))
        for _ in range(2):  # The second is remembered.
            assert change(corpus).fingerprint() == change(plain).fingerprint()
    assert isinstance(corpus[5:].table.texts, MappedStrings)
    assert corpus[5:].fingerprint() not in (corpus.fingerprint(), corpus[6:].fingerprint())


def test_other_options_have_another_index(manifest):
    assert fastio.Corpus(manifest)[0].speaker == "s0"
    assert fastio.Corpus(manifest, columns={"speaker": None})[0].speaker is None


def test_a_changed_manifest_is_read_again(manifest):
    fastio.Corpus(manifest)
    before = manifest.stat()
    manifest.write_text(manifest.read_text().replace("row", "cow"))
    os.utime(manifest, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fastio.Corpus(manifest)[9].text.startswith("cow")


@pytest.mark.parametrize(
    "source", ["{}/set", "{}/set/*.tar", "s3://bucket/set", "s3://bucket/s*/*.tar"]
)
def test_shards_that_come_go_or_change_are_noticed(server, source, reads):
    (folder := server.root / "bucket/set").mkdir(parents=True)
    rows, source = layouts.emilia(folder)[1], source.format(server.root / "bucket")
    first, second, _ = sorted(folder.iterdir())
    for change, expected in [
        (lambda: None, rows),
        (lambda: shutil.copy(first, folder / "EN-B000003.tar"), rows + rows[:4]),
        (lambda: shutil.copy(second, first), rows[4:8] + rows[4:] + rows[:4]),
        (first.unlink, rows[4:] + rows[:4]),
    ]:
        change()
        reads.clear()
        for _ in range(2):
            assert fastio.Corpus(source).texts == [row[1] for row in expected]
        assert len(reads) == 1


def test_one_process_builds_while_the_others_wait(manifest, reads):
    found = []
    ranks = [
        threading.Thread(target=lambda: found.append(fastio.Corpus(manifest))) for _ in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, ranks))
    assert len(reads) == 1 and [len(corpus) for corpus in found] == [ROWS] * 4


@pytest.mark.parametrize("place", [0.1, 0.5, 0.9, 0.9999])
def test_a_damaged_index_gives_no_wrong_row_and_is_built_again(manifest, monkeypatch, place):
    plain, path = unindexed(manifest, monkeypatch), index_of(fastio.Corpus(manifest))
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1
    path.unlink()
    path.write_bytes(content)
    try:
        assert_same(fastio.Corpus(manifest), plain)
        assert path.read_bytes() != content
    except CorpusError as error:
        assert "damaged" in str(error)
    assert_same(fastio.Corpus(manifest), plain)


def test_tokens_are_made_once_for_each_tokenizer(manifest, monkeypatch):
    calls, real = [], stored_tokens.tokenize_corpus

    def counting(tokenizer, texts, **options):
        calls.append(len(texts))
        if calls == [700] * 3:
            raise KeyboardInterrupt
        return real(tokenizer, texts, **options)

    def check(tokenizer, **filters):
        dataset = fastio.SpeechDataset(manifest, tokenizer=tokenizer, **filters)
        assert dataset.token_counts.tolist() == [len(tokenizer(t)) for t in dataset.corpus.texts]
        assert dataset[-2]["tokens"].tolist() == tokenizer(dataset.corpus[-2].text)
        return dataset

    monkeypatch.setattr(stored_tokens, "tokenize_corpus", counting)
    with pytest.raises(KeyboardInterrupt):
        check(fastio.Characters("abowr é"))
    check(fastio.Characters("abowr é"))
    assert (
        check(fastio.Characters("abowr é"), max_tokens=50, max_duration=0.08).token_counts.max()
        == 49
    )
    assert sum(calls) == ROWS + 700
    check(fastio.Characters("é rwoba"))
    for cleaner in (str.lower, lambda text: text.replace("a" * 88, "b")):
        check(fastio.Characters("abowr é", cleaner=cleaner))


def test_a_row_that_cannot_be_tokenized_matters_only_if_it_is_kept(manifest):
    with manifest.open("a") as lines:
        lines.write("\n" + json.dumps(row_of(1) | {"id": "odd", "text": "щи", "duration": 0.15}))
    tokenizer = fastio.Characters("abowr é")
    assert len(fastio.SpeechDataset(manifest, tokenizer=tokenizer, max_duration=0.1)) == ROWS
    with pytest.raises(TextError, match="id odd"):
        fastio.SpeechDataset(manifest, tokenizer=tokenizer)
    dataset = fastio.SpeechDataset(
        manifest, tokenizer=tokenizer, min_duration=0.07, on_error="skip"
    )
    assert len(dataset.__getitems__([0, len(dataset) - 1])) == 1


@pytest.mark.parametrize("layout", ["emilia", "shar", "parquet", "nemo_sharded"])
def test_the_parts_of_a_job_array_scan_each_shard_once(server, layout):
    (folder := server.root / "bucket").mkdir()
    name, rows = getattr(layouts, layout)(folder)
    arguments = f"s3://bucket/{name}", "--out", server.root / "index"
    assert "1 shards are left" in command(*arguments, "--shard", "0/2")
    server.clear()
    assert f"{len(rows)} rows" in command(*arguments, "--shard", "1/2", "--tokenizer", "corpus")
    fetched = {
        name
        for method, name in server.requests
        if name.endswith((".tar", ".parquet")) and method == "GET"
    }
    # The start of the first shard tells the format. The last is not read again.
    assert len(fetched) <= 2
    assert not any(re.search(r"2(-of-\d+)?\.\w+$", name) for name in fetched)
    assert len(list(server.root.glob("index/*.tokens-*[0-9a-f]"))) == 1
    assert_rows(shutil.move(server.root / "index", server.root / "moved"), rows)


def test_an_index_folder_refuses_what_has_changed(manifest, tmp_path):
    command(manifest, "--out", tmp_path / "index")
    assert len(fastio.Corpus(tmp_path / "index")) == ROWS
    manifest.write_text(manifest.read_text().replace("row", "cow"))
    with pytest.raises(CorpusError, match=r"train\.jsonl has changed .* run `fastio index` again"):
        fastio.Corpus(tmp_path / "index")


def test_a_later_version_is_refused(manifest, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "VERSION", 3)
        with file.writing(tmp_path / "index" / opening.FILE_NAME):
            pass
    with pytest.raises(CorpusError, match=r"version 3.*upgrade"):
        fastio.Corpus(tmp_path / "index")


def test_ray_scans_the_shards(tmp_path):
    (folder := tmp_path / "set").mkdir()
    rows = layouts.emilia(folder)[1]
    run_on_ray(["-m", "fastio", "index", folder, "--out", tmp_path / "index"], tmp_path)
    assert_rows(tmp_path / "index", rows)


def test_version_1_opens():
    """Its shards' versions are left out of its inputs, since they are not here."""
    corpus = fastio.Corpus(FIXTURE)
    assert (len(corpus), corpus.speaker_map["S3"], corpus[5]["dnsmos"]) == (12, 3, 3.5)
    assert (corpus[5].id, corpus[5].text) == ("EN_W000005", "Clip 5.")
    assert (corpus[5].path, corpus[5].duration) == ("s3://bucket/EN-B000001.tar", 0.25)
    assert corpus.fingerprint() == corpus.table.fingerprint()


@pytest.mark.parametrize("form", ["http://user:SECRET@{}", "http://{}?Signature=SECRET"])
def test_passwords_and_signatures_reach_no_file_or_message(server, tmp_path_factory, form):
    name, rows = layouts.emilia(server.root)
    out, host = tmp_path_factory.mktemp("out"), server.url.removeprefix("http://")
    shards = form.format(f"{host}/{name}")
    (server.root / "a.flac").write_bytes(layouts.encoded(0))
    row = {"audio_filepath": form.format(f"{host}/a.flac"), "text": "щ"}
    lines = (json.dumps(row | {"id": str(n)}) for n in range(12))
    (files := server.root / "files.jsonl").write_text("\n".join(lines))
    for number, source in enumerate([shards, files]):
        assert len(fastio.Corpus(source)) == len(rows)
        fastio.precompute(source, out / str(number), sample_rate=16000, jobs=1, progress=False)
    for attempt, words in [
        (lambda: command(shards, "--out", out / "index"), "not written to an index"),
        (lambda: command(files, "--out", out / "index"), "not written to an index"),
        (lambda: fastio.Corpus(shards, columns={"text": "no"}), r"\.tar has no column"),
        (lambda: fastio.Corpus(shards.replace("000000..", "3..")), r"tar: its ranges"),
        (lambda: fastio.SpeechDataset(files, tokenizer=fastio.Characters("a")), r"flac \(id 0\)"),
    ]:
        with pytest.raises(FastioError, match=words) as caught:
            attempt()
        assert "SECRET" not in str(caught.value)
    report = CliRunner().invoke(app, ["inspect", str(files), "--json"]).output
    assert "a.flac" in report and "SECRET" not in report
    written = [*out.rglob("*"), *Path(os.environ["FASTIO_CACHE_DIR"]).rglob("*")]
    assert [path for path in written if path.is_file() and b"SECRET" in path.read_bytes()] == []


def test_out_is_neither_a_url_nor_the_corpus(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for out, words in [("s3://bucket/index", "on a disk"), (".", "would hide its corpus")]:
        with pytest.raises(SettingError, match=words):
            command(tmp_path, "--out", out)
    assert sorted(os.listdir()) == ["a.flac", "train.jsonl"]


def test_an_index_with_many_speakers_is_precomputed_and_inspected(manifest, tmp_path):
    corpus = fastio.Corpus(manifest)[:30]
    fastio.precompute(corpus, tmp_path / "out", sample_rate=16000, jobs=1, progress=False)
    stored = fastio.Corpus(tmp_path / "out")
    assert (stored.speakers, stored.speaker_map) == (corpus.speakers, corpus.speaker_map)
    inspected = CliRunner().invoke(app, ["inspect", str(manifest), "--json"])
    assert json.loads(inspected.stdout)["speaker_map"] == corpus.speaker_map


@pytest.mark.parametrize("copied_rows", [0, 100])
def test_every_kind_of_column_and_location_of_version_1_opens(server, monkeypatch, copied_rows):
    """The release that wrote the index also wrote `expected.json`. The last two rows are local."""
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", copied_rows)
    for path in shutil.copytree(EVERY_KIND / "bucket", server.root / "bucket").rglob("*"):
        os.utime(path, ns=(10**18, 10**18))  # The server's ETag.
    expected = json.loads((EVERY_KIND / "expected.json").read_bytes())
    corpus = fastio.Corpus(EVERY_KIND / "index")
    dataset, rows = fastio.SpeechDataset(corpus, sample_rate=8000), range(len(corpus))
    clips = (dataset[row]["audio"].numpy().tobytes() for row in rows[:-2])
    found = {
        "repr": repr(corpus),
        "fingerprint": corpus.table.fingerprint(),
        "paths": [row.path for row in corpus],
        "durations": corpus.durations.tolist(),
        "extras": {name: corpus.extra_values(name, rows) for name in corpus.extra_columns},
        "audio": [hashlib.sha256(clip).hexdigest()[:16] for clip in clips],
    }
    found |= {name: getattr(corpus, name) for name in expected if name not in found}
    assert json.loads(json.dumps(found, default=np.ndarray.tolist)) == expected
    assert corpus.fingerprint() == expected["fingerprint"]


def without_later_keys(table):
    kept = {key: value for key, value in table.items() if key not in KEYS_OF_VERSION_2}
    parts = table["parts"]
    return kept | {"parts": parts and parts | {"clips": without_later_keys(parts["clips"])}}


def test_the_schema_writes_what_version_1_holds(tmp_path):
    stored = file.IndexFile(EVERY_KIND / "index" / opening.FILE_NAME, is_disposable=False)
    table = schema.read_table(stored.contents["table"], stored, columns.Selection())
    with file.writing(tmp_path / "copy") as writer:
        written = schema.write_table(table, writer)
    assert without_later_keys(written) == stored.contents["table"]
    # A field that the schema does not know would be lost without a word.
    for kind, described in [
        (table, written),
        (table.provenance, stored.contents["table"]["provenance"]),
        (table.speakers, stored.contents["table"]["speakers"]),
        (table.parts, stored.contents["table"]["parts"]),
    ]:
        assert len(dataclasses.fields(kind)) == len(described) - 1


def test_rows_that_were_changed_in_place_are_selected_anew(manifest):
    corpus, rows = fastio.Corpus(manifest), np.arange(100)
    first = corpus.select(rows)
    rows += 100
    assert corpus.select(rows).ids == [f"u{n}" for n in range(100, 200)]
    assert first.select(rows[::-1] - 100).ids[0] == "u99" and first.ids[0] == "u0"

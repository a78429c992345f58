"""Timed text in indexes, buckets and planned epochs."""

import dataclasses
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import fastio
from fastio.cli import app
from fastio.corpus import reading
from fastio.corpus.store import columns, file, opening, schema
from fastio.corpus.store.columns import MappedArray
from fastio.errors import CorpusError
from tests.corpus import timed_helpers as timed
from tests.corpus.helpers import RATE, encoded, samples, write, write_lines, write_tar
from tests.corpus.timed_helpers import CUES, SECONDS, WORDS, folder_of, spans

FIXTURE = Path(__file__).parent / "fixtures" / "index-v2"
FILES = {"a.wav": None, "b.wav": None, "a.json": timed.whisper(), "b.srt": timed.srt()}
FILES["all.rttm"] = timed.rttm("b", [(0, 10, "SPEAKER_00"), (15, 35, "ann")])


@pytest.fixture(autouse=True)
def remembering_all(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(opening, "MIN_SECONDS", -1)


@pytest.fixture
def reads(monkeypatch):
    calls, real = [], reading.read_source
    monkeypatch.setattr(reading, "read_source", lambda *given: calls.append(1) or real(*given))
    return calls


def described(corpus):
    """As JSON gives it back."""
    rows = [
        [row.id, row.offset, row.duration, row.text, row.speaker]
        + [row.intervals(name) for name in corpus.tracks]
        for row in corpus
    ]
    return json.loads(json.dumps(rows))


def derived(corpus):
    kinds = [corpus, corpus.windows(13), corpus[:3].windows(4), corpus[:3].windows(9, at="grid")]
    return list(map(described, [*kinds, *corpus.split(3), corpus[::-1] + corpus]))


@pytest.mark.parametrize("copied_rows", [1, 100])
def test_many_words_stay_in_the_index_and_give_the_same_rows(
    tmp_path, monkeypatch, reads, copied_rows
):
    first = fastio.Corpus(folder_of(tmp_path / "x", FILES))
    assert derived(fastio.Corpus(tmp_path / "x")) == derived(first)
    assert len(reads) == 1

    monkeypatch.setattr(opening, "MIN_ROWS", len(first))
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", copied_rows)
    mapped = fastio.Corpus(folder_of(tmp_path / "y", FILES))
    starts = mapped.table.tracks.sets[0].tracks["words"].starts
    assert isinstance(starts, MappedArray) == (copied_rows == 1)
    assert derived(pickle.loads(pickle.dumps(mapped))) == derived(first)
    assert mapped.table.tracks.digest() == first.table.tracks.digest()


@pytest.mark.parametrize("source", ["set", "m.jsonl", "given"])
def test_a_changed_timed_file_makes_the_index_stale(tmp_path, reads, source):
    folder_of(tmp_path / "set", {"a.wav": None, "b.wav": None}, 5)
    folder = tmp_path / ("subs" if source == "given" else "set")
    write(folder / "b.srt", timed.srt(CUES[:1]))
    write_lines(tmp_path / "m.jsonl", [{"path": f"set/{n}.wav", "text": "x"} for n in "ab"])
    options = {"timed": folder} if source == "given" else {}

    def said():
        corpus = fastio.Corpus(tmp_path / source.replace("given", "m.jsonl"), **options)
        return [label for row in corpus for _, _, label in row.intervals("cues")]

    write(folder / "a.txt", timed.audacity([(0, 1, "a"), (1, 2, "b")]))
    assert said() == said() == ["a", "b", "One two."]
    assert len(reads) == 1
    write(folder / "b.srt", timed.srt([(1, 2, "Edited")]))
    assert said() == ["a", "b", "Edited"]
    (folder / "b.srt").rename(folder / "b.de.vtt")
    write(folder / "b.de.vtt", timed.vtt([(1, 2, "New")]))
    assert said() == ["a", "b", "New"]


def test_other_files_beside_a_manifests_audio_leave_the_index_current(tmp_path, reads):
    folder_of(tmp_path / "audio", {"a.wav": None}, 1)
    manifest = write_lines(tmp_path / "lists/m.jsonl", [{"path": "../audio/a.wav", "text": "x"}])
    fastio.Corpus(manifest)
    write(tmp_path / "audio/a.npy", "")
    assert not fastio.Corpus(manifest).tracks and len(reads) == 1


def test_a_first_timed_file_beside_a_manifests_audio_is_seen(tmp_path):
    folder_of(tmp_path / "set", {"a.wav": None}, 1)
    manifest = write_lines(tmp_path / "m.jsonl", [{"path": "set/a.wav", "text": "x"}])
    assert fastio.Corpus(manifest).tracks == ()
    write(tmp_path / "set/a.ctm", timed.ctm("a"))
    assert fastio.Corpus(manifest).tracks == ("words",)


@pytest.mark.parametrize("changed", ["a.json", "c.srt"])
def test_an_index_folder_notices_its_timed_files(tmp_path, changed):
    folder_of(tmp_path / "set", {"a.wav": None})
    write(tmp_path / "subs/a.json", timed.whisper())
    flags = ["--timed", tmp_path / "subs", "--out", tmp_path / "index"]
    outcome = CliRunner().invoke(app, ["index", *map(str, [tmp_path / "set", *flags])])
    assert outcome.exit_code == 0, outcome.output
    assert spans(fastio.Corpus(tmp_path / "index")) == CUES
    write(tmp_path / "subs" / changed, timed.whisper(CUES[:1]))
    with pytest.raises(CorpusError, match="run `fastio index` again"):
        fastio.Corpus(tmp_path / "index")


@pytest.mark.parametrize("before", [{}, {"b.txt": "Plain"}, {"b.srt": timed.srt()}])
@pytest.mark.parametrize(
    "added", [{"a.srt": timed.srt()}, {"a.json": timed.whisper()}, {"all.ctm": timed.ctm("a")}]
)
def test_an_index_folder_of_a_manifest_notices_added_timed_files(tmp_path, before, added):
    folder = folder_of(tmp_path / "set", {"a.wav": None, "b.wav": None} | before, 2)
    write(folder / "m.csv", "path,text\na.wav,One\nb.wav,Two\n")
    command = ["index", str(folder / "m.csv"), "--out", str(tmp_path / "index")]
    assert CliRunner().invoke(app, command).exit_code == 0
    folder_of(folder, {"c.wav": None, "config.json": "{}", "notes.txt": "Notes"}, 1)
    assert fastio.Corpus(tmp_path / "index").texts == ["One", "Two"]
    folder_of(folder, added)
    with pytest.raises(CorpusError, match=r"holds other files.*run `fastio index` again"):
        fastio.Corpus(tmp_path / "index")
    assert CliRunner().invoke(app, command).exit_code == 0
    corpus = fastio.Corpus(tmp_path / "index")
    assert corpus[0].intervals(corpus.tracks[0]) or corpus[0].intervals(corpus.tracks[-1])


def test_a_folder_in_a_bucket(server, reads):
    folder = folder_of(server.root / "bucket/talks", FILES)
    expected = described(fastio.Corpus(folder))
    assert described(fastio.Corpus("s3://bucket/talks")) == expected
    windows = fastio.Corpus("s3://bucket/talks").windows(13)
    assert len(reads) == 2
    audio = fastio.SpeechDataset(windows, sample_rate=RATE)[3]["audio"].numpy().ravel()
    np.testing.assert_array_equal(audio, samples(SECONDS, 1)[20 * RATE : 33 * RATE])
    write(folder / "b.srt", timed.srt(CUES[:1]))
    assert len(fastio.Corpus("s3://bucket/talks")) == 4

    rows = [{"path": f"s3://bucket/talks/{name}.wav", "text": "x"} for name in "ab"]
    for place in ("s3://bucket/talks", "s3://bucket/talks/*.json", folder / "a.json"):
        assert fastio.Corpus.from_records(rows, timed=place)[0].intervals("words") == WORDS


def test_windows_of_remote_shards_come_once_and_resume(server):
    (folder := server.root / "bucket/data/en/audio").mkdir(parents=True)
    for shard in range(2):
        members = {}
        for n in range(3 * shard, 3 * shard + 3):
            members |= {f"{n}.json": timed.yodas(), f"{n}.wav": encoded(SECONDS, n)}
        write_tar(folder / f"{shard:04}.tar", members)
    limits = fastio.Limits(max_window_bytes=1 << 20)
    windows = fastio.Corpus("s3://bucket/data", limits=limits).windows(5)
    dataset = fastio.SpeechDataset(windows, sample_rate=RATE, limits=limits)
    loader = fastio.Loader(dataset, batch_size=4, shuffle=True, seed=1)
    batches = [next(iterator := iter(loader)), next(iterator)]
    state = loader.state_dict()
    del iterator
    loader = fastio.Loader(dataset, batch_size=4, shuffle=True, seed=1)
    loader.load_state_dict(state)
    batches += loader
    assert sorted(name for batch in batches for name in batch["ids"]) == sorted(windows.ids)
    for batch in batches:
        for row, audio, length in zip(
            batch["index"], batch["audio"], batch["audio_lens"], strict=True
        ):
            window = windows[int(row)]
            expected = samples(SECONDS, int(window.id[0]))[round(window.offset * RATE) :]
            np.testing.assert_array_equal(
                audio.ravel()[:length], expected[: round(window.duration * RATE)]
            )


@pytest.mark.parametrize("copied_rows", [1, 100])
def test_an_index_of_version_2_opens(server, monkeypatch, copied_rows):
    """The release that wrote the index also wrote `expected.json`."""
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", copied_rows)
    for path in shutil.copytree(FIXTURE / "bucket", server.root / "bucket").rglob("*"):
        os.utime(path, ns=(10**18, 10**18))  # The server's ETag.
    corpus = fastio.Corpus(FIXTURE / "index")
    assert derived(corpus) == json.loads((FIXTURE / "expected.json").read_bytes())
    assert spans(corpus) == CUES * 2


def test_the_schema_writes_what_version_2_holds(tmp_path):
    stored = file.IndexFile(FIXTURE / "index" / opening.FILE_NAME, is_disposable=False)
    table = schema.read_table(stored.contents["table"], stored, columns.Selection())
    with file.writing(tmp_path / "copy") as writer:
        assert schema.write_table(table, writer) == stored.contents["table"]
    # A field that the schema does not know would be lost without a word.
    [written], [held] = stored.contents["table"]["track_sets"], table.tracks.sets
    assert len(dataclasses.fields(held)) == len(written) - 1
    assert (
        len(dataclasses.fields(held.tracks["words"]))
        == len(written["tracks"]["items"]["words"]) - 1
    )

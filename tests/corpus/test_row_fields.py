"""A field that says which samples or words a row has is honoured or refused, never ignored."""

import gzip
import json

import numpy as np
import pytest

from fastio import Corpus, Limits
from fastio.errors import CorpusError, FastioWarning, SettingError
from tests.corpus.helpers import RATE, heard, samples, write, write_clip, write_lines


@pytest.fixture
def read(tmp_path):
    """Opens JSON rows beside a recording of 5 s and a clip of 2.5 s."""
    write_clip(tmp_path / "talk.wav", 5)
    write_clip(tmp_path / "clip.wav", 2.5, seed=1)
    return lambda *rows, **options: Corpus(write_lines(tmp_path / "m.jsonl", rows), **options)


@pytest.mark.parametrize(
    "row",
    [
        {"audio": {"path": "talk.wav", "start_time": 2, "end_time": 4.5}},
        {"audio": {"path": "talk.wav", "start_time": 2, "end_time": 4.5}, "duration": 2.5},
        {"audio": {"path": "talk.wav", "offset": 2, "duration": 2.5}},
        {"wav": {"file": "talk.wav", "start_ms": 2000, "end_ms": 4500}},
        {"path": "talk.wav", "start_ms": 2000, "duration_ms": 2500},
        {"path": "talk.wav", "segment_start": 2, "segment_end": 4.5},
        {"path": "talk.wav", "begin": 2, "end": 4.5},
        {"audio_filepath": "talk.wav", "offset": 2, "end_sec": 4.5},
        {"audio_filepath": "talk.wav", "offset": 2, "duration_ms": 2500},
        {"path": "talk.wav", "segment": {"start": 2, "end": 4.5}},
        {"path": "talk.wav", "span": [2, 4.5]},
        {"path": "talk.wav", "startSample": 2 * RATE, "endSample": 4.5 * RATE, "duration": 2.5},
        {"audio_filepath": "talk.wav", "start": 2, "end": 4.5, "duration": 2.5},
    ],
    ids=json.dumps,
)
def test_spans_by_any_name(read, tmp_path, monkeypatch, row):
    monkeypatch.chdir(tmp_path)
    for corpus in (read(row | {"text": "a"}), Corpus.from_records([row | {"text": "a"}])):
        assert corpus.durations.tolist() == [2.5]
        np.testing.assert_array_equal(heard(corpus, 0), samples(5)[2 * RATE : int(4.5 * RATE)])


@pytest.mark.parametrize(
    ("names", "seconds", "right"),
    [
        ("from to", (1, 3), {"offset": "from", "end": "to"}),
        ("onset offset", (1, 3), {"offset": "onset", "end": "offset"}),
        ("start finish", (1, 3), {"offset": "start", "end": "finish"}),
        ("offset length", (1, 1), {"offset": "offset", "duration": "length"}),
    ],
)
def test_times_of_unknown_names_are_not_ignored(read, names, seconds, right):
    first, second = names.split()
    rows = [
        {"path": "talk.wav", "text": text, first: start, second: number}
        for text, start, number in zip("ab", (0, 2), seconds, strict=True)
    ]
    with pytest.raises(CorpusError, match="their numbers may be times") as caught:
        read(*rows)
    assert f"columns={right}" in str(caught.value)
    assert [(row.offset, row.duration) for row in read(*rows, columns=right)] == [(0, 1), (2, 1)]
    assert len(read(*rows, columns={"end": None})) == 2


def test_a_clip_may_have_several_transcripts(read):
    rows = [{"path": "clip.wav", "text": f"t{n}", "votes": n, "bytes": 900 + n} for n in range(2)]
    assert read(*rows).durations.tolist() == [2.5, 2.5]


def test_the_one_column_of_audio_files_is_the_path(read, tmp_path):
    table = write(tmp_path / "m.csv", "id;Datei;Text\n7;clip.wav;a\n")
    for corpus in (Corpus(table), read({"id": "7", "speech": "clip.wav", "text": "a"})):
        assert (corpus.ids, corpus[0].path) == (["7"], str(tmp_path / "clip.wav"))
    with pytest.raises(CorpusError, match="no column names the audio"):
        read({"noisy": "clip.wav", "clean": "talk.wav", "text": "a"})


def test_the_name_of_a_text_file_is_no_transcript(read, tmp_path):
    write(tmp_path / "clip.txt", "Some words.\n")
    table = write(tmp_path / "m.csv", "path,transcript\nclip.wav,clip.txt\n")
    assert Corpus(table).texts == read({"wav": "clip.wav", "txt": "clip.txt"}).texts
    assert Corpus(table).texts == ["Some words."]
    assert Corpus(table, columns={"text": "transcript"}).texts == ["Some words."]


def test_spans_of_a_table(read, tmp_path):
    corpus = Corpus(write(tmp_path / "m.csv", "file,Start (ms),End (ms),text\ntalk,500,750,a\n"))
    assert (corpus[0].offset, corpus[0].duration) == (0.5, 0.25)
    with pytest.raises(
        CorpusError, match="line 2: 'start_ms' is '1,250', which may be in thousands"
    ):
        Corpus(write(tmp_path / "m.csv", "file;start_ms;end_ms\ntalk;1,250;1,500\n"))


@pytest.mark.parametrize("key", ["path", "audio_filepath"])
def test_a_clip_that_was_cut_already_is_not_cut_again(read, key):
    corpus = read({key: "clip.wav", "start": 0.5, "end": 3.0, "text": "a"})
    np.testing.assert_array_equal(heard(corpus, 0), samples(2.5, seed=1))
    assert corpus[0]["start"] == 0.5


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [{"path": name, "start": 1, "end": 3.5} for name in ("talk.wav", "clip.wav")],
            r"line 2: .*columns=\{'offset': 'start', 'end': 'end'\} for that part",
        ),
        ([{"audio_filepath": "gone.wav", "start": 1, "end": 2}], "where it was cut from"),
        ([{"path": "talk.wav", "start_frame": 1, "end_frame": 9}], "write them in seconds"),
        ([{"audio": {"path": "talk.wav", "offset": 1}, "offset": 2}], "'audio.offset' is 1"),
    ],
)
def test_spans_that_are_in_doubt(read, rows, message):
    with pytest.raises(CorpusError, match=message):
        read(*rows)
    whole = {"path": "talk.wav", "start_frame": 1, "text": "a"}
    assert read(whole, columns={"offset": None}).durations.tolist() == [5]


def test_channels(read, tmp_path):
    write_clip(tmp_path / "two.wav", channels=2)
    rows = [{"audio": {"path": "two.wav", "channel": 1}}, {"audio": "two.wav"}]
    assert [row.channel for row in read(*rows)] == [1, None]
    assert [row.channel for row in read(*rows, channel=0)] == [1, 0]
    assert read({"audio_filepath": "two.wav", "channel_selector": 1})[0].channel == 1
    with pytest.raises(SettingError, match="channel must be"):
        read(*rows, channel=-1)


@pytest.mark.parametrize("marks", [[True, False], [1, 0], ["low confidence", ""], [True, None]])
def test_marked_rows_are_left_out_and_counted(read, marks):
    rows = [
        {"audio_filepath": "clip.wav", "text": f"t{n}", "_skipme": marks[n % 2]} for n in range(5)
    ]
    corpus = read(*rows)
    assert (corpus.texts, corpus.filtered_rows) == (["t1", "t3"], 3)
    assert "3 filtered out" in repr(corpus)
    assert len(read(*rows, columns={"skip": None})) == 5
    with pytest.raises(CorpusError, match="line 4: 'duration' is -1"):
        read(*rows[:3], rows[3] | {"duration": -1})
    with pytest.raises(CorpusError, match="no rows but 1 marked"):
        read(rows[0])


def test_marks_in_a_table(read, tmp_path):
    path = write(tmp_path / "m.csv", "path,text,_skipme\nclip.wav,a,FALSE\ngone.wav,b,TRUE\n")
    assert Corpus(path).texts == ["a"]


def test_text_files(read, tmp_path):
    write(tmp_path / "texts/a.txt", "First line\r\nand second\r\n".encode("utf-16"))
    row = {"audio_filepath": "clip.wav", "text_filepath": "texts/a.txt"}
    assert read(row).texts == ["First line and second"]
    assert read(row | {"text": "Own"}, row).texts == ["Own", "First line and second"]
    gone = row | {"text_filepath": "texts/b.txt"}
    assert len(read(row, gone | {"_skipme": True})) == 1
    with pytest.raises(CorpusError, match=r"line 2: 'text_filepath' is 'texts/b\.txt'"):
        read(row, gone)


def test_rows_may_use_different_keys(read):
    corpus = read(
        {"audio_filepath": "clip.wav", "text": "a"}, {"path": "talk.wav", "normalized_text": "b"}
    )
    assert (corpus.ids, corpus.texts) == (["clip", "talk"], ["a", "b"])


def test_funasr(read, tmp_path):
    read({"key": "k1", "source": "clip.wav", "source_len": 250, "target": "你好", "target_len": 2})
    row = Corpus(tmp_path / "m.jsonl")[0]
    assert (row.id, row.text, row.duration) == ("k1", "你好", 2.5)


@pytest.mark.parametrize("per_block", [5000, 1])
def test_a_key_for_each_row_is_refused(read, per_block):
    padding = "x" * (0 if per_block > 1 else 20_000)
    rows = [{"path": "clip.wav", "text": padding, f"k{n}": n} for n in range(max(per_block, 400))]
    with pytest.raises(CorpusError, match=r"more than 128 keys.*max_optional_keys"):
        read(*rows)
    corpus = read(*rows[:200], limits=Limits(max_optional_keys=200))
    assert corpus.extra_values("k150", [0, 150]) == [None, 150]
    assert len(read({"path": "clip.wav", "text": ""} | {f"k{n}": n for n in range(300)})) == 1


@pytest.mark.parametrize("line", [b"clip.wav|Some words.\n", b'{"path": "clip.wav"}\n'])
def test_a_gzip_bomb_is_refused_before_it_is_held(read, tmp_path, line):
    member = gzip.compress(line * 400_000)
    path = write(tmp_path / "m.gz", member * 1500)  # 12 GB in 30 MB.
    with pytest.raises(CorpusError, match=r"50 times its size.*max_gzip_ratio"):
        Corpus(path)
    assert len(Corpus(write(path, gzip.compress(line * 9000)))) == 9000


def test_an_absent_transcript_is_told_from_an_empty_one(read):
    rows = [
        {"path": "clip.wav"} | text for text in ({"text": "a"}, {"text": ""}, {}, {"text": None})
    ]
    with pytest.warns(FastioWarning, match="2 of 4 rows have no transcript"):
        assert read(*rows).table.column("lacks_text").tolist() == [0, 0, 1, 1]

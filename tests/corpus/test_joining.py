"""`Corpus.joined`: each clip once, within the limit, and with its own text and times."""

import pickle
import random

import numpy as np
import pytest

from fastio import Corpus, SpeechDataset, precompute
from fastio.corpus.store import columns, opening
from fastio.errors import SettingError
from tests.corpus.helpers import RATE, samples, write_clip, write_lines

SECONDS = [1.5, 0.25, 0.75, 1.0, 0.5, 2.5, 1.25, 0.25]


@pytest.fixture
def records(tmp_path):
    return [
        {
            "path": str(write_clip(tmp_path / f"c{n}.wav", seconds, seed=n)),
            "text": f"Text {n}.",
            "speaker": ["ann", "bob"][n % 2],
            "language": "en",
            "book": n // 4,
        }
        for n, seconds in enumerate(SECONDS)
    ]


def ids(corpus):
    return [[part.id for part in row.parts] for row in corpus]


def test_in_order(records):
    corpus = Corpus.from_records(records).joined(2, keep_order=True, gap_seconds=0.25)
    assert ids(corpus) == [["c0", "c1"], ["c2", "c3"], ["c4"], ["c5"], ["c6", "c7"]]
    assert corpus.durations.tolist() == [2, 2, 0.5, 2.5, 1.75]
    row = corpus[1]
    assert (row.id, row.text, row.language) == ("c2+c3", "Text 2. Text 3.", "en")
    assert row.parts == (("c2", 0, 0.75, "Text 2."), ("c3", 1, 2, "Text 3."))
    # What the clips do not share, the row does not have.
    assert (row.speaker, row["book"], corpus[2].speaker) == (None, 0, "ann")
    assert Corpus.from_records(records).joined(30)[0]["book"] is None


def test_a_rows_audio_is_exactly_its_parts(records, tmp_path):
    def check(dataset, corpus):
        for number, row in enumerate(corpus):
            expected = np.zeros(round(row.duration * RATE), np.float32)
            for part in row.parts:
                clip = int(part.id[1:])
                span = slice(round(part.start * RATE), round(part.end * RATE))
                expected[span] = samples(SECONDS[clip], seed=clip)
            np.testing.assert_array_equal(dataset[number]["audio"].numpy().ravel(), expected)

    plain = Corpus.from_records(records)
    # One cache serves rows that start with the same clip.
    for corpus in (plain, plain.joined(3), plain.joined(3, gap_seconds=0.25, keep_order=True)):
        check(SpeechDataset(corpus, cache=tmp_path / "cache"), corpus)
    precompute(corpus, tmp_path / "stored")
    check(SpeechDataset(tmp_path / "stored"), corpus)
    assert [row.parts for row in Corpus(tmp_path / "stored")] == [row.parts for row in corpus]


def test_rows_are_filled(records):
    corpus = Corpus.from_records(records).joined(2)
    assert sorted(corpus.durations) == [1.5, 2, 2, 2.5]
    assert corpus.speaker_map == {"ann": 0, "bob": 1}


@pytest.mark.parametrize("keep_order", [False, True])
@pytest.mark.parametrize("by", [(), "speaker", ["speaker", "book"], "path"])
def test_each_clip_is_used_once_with_its_own_kind(tmp_path, by, keep_order):
    draw = random.Random(0)
    talks = [write_clip(tmp_path / f"talk{n}.wav") for n in range(3)]
    records = [
        {"id": str(n), "path": draw.choice(talks), "offset": n, "duration": draw.uniform(0.3, 12)}
        | {"text": f"t{n}", "speaker": draw.choice("abc"), "book": draw.choice("xy")}
        for n in range(500)
    ]
    corpus = Corpus.from_records(records).joined(30, by=by, gap_seconds=0.1, keep_order=keep_order)
    assert sorted(int(name) for row in ids(corpus) for name in row) == list(range(500))
    assert 25 < corpus.durations.mean() <= corpus.durations.max() <= 30
    for row, played in zip(corpus, corpus.table.pick_parts(range(len(corpus))), strict=True):
        own = [records[int(part.id)] for part in row.parts]
        assert row.text == " ".join(each["text"] for each in own)
        assert row.parts[-1].end == pytest.approx(row.duration)
        assert [(p.source.path, p.offset_seconds, p.crop_seconds) for p in played] == [
            (str(each["path"]), each["offset"], each["duration"]) for each in own
        ]
        for column in [by] if isinstance(by, str) else by:
            assert len({each[column] for each in own}) == 1


def test_whole_files_are_measured(records):
    listed = [each | {"duration": 0.25} for each in records[:2]]
    [row] = Corpus.from_records(listed).joined(2)
    assert [(part.start, part.end) for part in row.parts] == [(0, 1.5), (1.5, 1.75)]


def test_clips_that_would_spoil_a_row_stay_alone(records):
    records[1]["text"], records[2]["speaker"], records[4]["path"] = "", None, "/gone/c4.wav"
    corpus = Corpus.from_records(records).joined(30, by="speaker")
    assert ids(corpus) == [["c0", "c6"], ["c1"], ["c2"], ["c3", "c5", "c7"], ["c4"]]


def test_a_joined_corpus_is_a_corpus(records):
    plain = Corpus.from_records(records)
    corpus = plain.joined(2, keep_order=True)
    assert ids(pickle.loads(pickle.dumps(corpus))[::-1]) == ids(corpus)[::-1]
    assert ids(plain[:1] + corpus + plain[1:2]) == [["c0"], *ids(corpus), ["c1"]]
    assert plain[3].parts == (("c3", 0, 1, "Text 3."),)
    again = (corpus[:1] + plain[2:4]).joined(30, gap_seconds=0.5)
    assert [row.parts for row in again] == [
        corpus[0].parts,
        (("c2", 0, 0.75, "Text 2."), ("c3", 1.25, 2.25, "Text 3.")),
    ]
    assert plain.joined(30).fingerprint() != plain.joined(30, gap_seconds=1 / RATE).fingerprint()
    assert len(plain[:0].joined(30)) == 0


def test_an_indexed_corpus(records, tmp_path, monkeypatch, cache):
    path = write_lines(tmp_path / "m.txt", records)
    expected = [(row, row.parts) for row in Corpus(path).joined(3, by=["speaker", "book"])]
    monkeypatch.setattr(opening, "MIN_ROWS", 1)
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 1)
    corpus = Corpus(path)
    assert isinstance(corpus.table.texts, columns.MappedStrings)
    assert [(row, row.parts) for row in corpus.joined(3, by=["speaker", "book"])] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_seconds": 0}, "max_seconds"),
        ({"max_seconds": np.inf}, "max_seconds"),
        ({"max_seconds": 5, "gap_seconds": -1}, "gap_seconds"),
        ({"max_seconds": 5, "by": "mood"}, "'mood'; the corpus has speaker, language, path, book"),
    ],
)
def test_bad_settings(records, options, message):
    with pytest.raises(SettingError, match=message):
        Corpus.from_records(records).joined(**options)


def test_hindi_fills_whispers_window(data):
    corpus = Corpus(data / "commonvoice/hi").joined(30, by="language")
    assert 0.9 * 30 < corpus.durations.mean() <= corpus.durations.max() <= 30


@pytest.mark.parametrize(
    ("lengths", "gap_seconds"),
    [([3.55, 5.331, 6.471, 6.286, 8.362], 0), ([3.937, 5.421, 6.871, 3.418, 9.953], 0.1)],
)
def test_a_full_row_lasts_no_longer_than_the_limit(tmp_path, lengths, gap_seconds):
    """In floating point, these add up to a little over 30."""
    paths = [write_clip(tmp_path / f"{n}.wav", each) for n, each in enumerate(lengths)]
    corpus = Corpus.from_records({"path": path, "text": "a"} for path in paths)
    corpus = corpus.joined(30, gap_seconds=gap_seconds, keep_order=True)
    assert corpus.durations.tolist() == [30]
    assert SpeechDataset(corpus, features="whisper")[0]["features"].shape == (80, 3000)

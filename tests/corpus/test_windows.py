"""Corpus.windows."""

import json
import warnings
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import fastio
from fastio import Corpus
from fastio.corpus.timed import windows as windowing
from fastio.errors import FastioWarning, SettingError
from tests.corpus import timed_helpers as timed
from tests.corpus.helpers import RATE, samples, write, write_clip, write_lines
from tests.corpus.timed_helpers import CUES, SECONDS, WORDS, folder_of, spans

LONG_SECONDS = 70


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return folder_of(
        tmp_path_factory.mktemp("talks"), {"a.wav": None, "b.flac": None}, LONG_SECONDS
    )


@st.composite
def transcripts(draw, name):
    """Cues and their words, which may touch, overlap a little or have no length."""
    pauses = st.sampled_from([0, 0, 0, 1, 20, 130, 700, 4000, -40])
    steps = st.tuples(pauses, st.sampled_from([0, 10, 333, 500, 1500]), st.integers(0, 5))
    cues, end, start = [], 0, 0
    for number, (pause, length, ending) in enumerate(
        draw(st.lists(steps, min_size=1, max_size=60))
    ):
        start = max(end + pause, start)
        if (end := start + max(length, 10 * (not cues or not cues[-1]))) >= 1000 * LONG_SECONDS:
            break
        cues += [[]] * (not cues)
        cues[-1].append({"word": f" {name}{number}", "start": start / 1000, "end": end / 1000})
        cues += [[]] * (not ending)
    return [
        {"start": said[0]["start"], "end": max(word["end"] for word in said), "words": said}
        | {"text": "".join(word["word"] for word in said)}
        for said in filter(None, cues)
    ]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    first=transcripts("a"),
    second=transcripts("b"),
    max_seconds=st.sampled_from([2, 3.3, 10, 30]),
    at=st.sampled_from(["pauses", "grid"]),
    is_listed=st.booleans(),
    is_edited=st.booleans(),
    step_seconds=st.sampled_from([1, 10_000]),
)
def test_each_word_is_in_one_window_whose_audio_is_that_slice(
    talks, first, second, max_seconds, at, is_listed, is_edited, step_seconds
):
    for name, segments in {"a": first, "b": second}.items():
        write(talks / f"{name}.json", json.dumps({"segments": segments}))
    rows = [{"path": str(talks / name)} for name in ("a.wav", "b.flac")]
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*share some audio")
        patch.setattr(windowing, "_STEP_SECONDS", step_seconds)
        corpus = Corpus.from_records(rows) if is_listed else Corpus(talks)
        if is_edited:
            whole = ["".join(cue["text"] for cue in each).strip() for each in (first, second)]
            corpus = corpus.with_column(
                "text", map(str.upper, whole if is_listed else corpus.texts)
            )
        windows = corpus.windows(max_seconds, at=at)
    words = {w["word"].strip(): w for segment in first + second for w in segment["words"]}
    words = {name.upper() if is_edited else name: word for name, word in words.items()}
    assert sorted(" ".join(windows.texts).split()) == sorted(words)
    assert len(set(windows.ids)) == len(windows)
    dataset = fastio.SpeechDataset(windows, sample_rate=RATE)
    recordings = {"a": samples(LONG_SECONDS, 0), "b": samples(LONG_SECONDS, 1)}
    for number, row in enumerate(windows):
        assert 0 < row.duration <= max_seconds
        start, end = row.offset - 2e-3, row.offset + row.duration + 2e-3
        for name in row.text.split():
            a, b = words[name]["start"], words[name]["end"]
            assert name[0].lower() == row.id[0]
            assert start <= a <= b <= end if at == "pauses" else start <= (a + b) / 2 <= end
        expected = recordings[row.id[0]][round(row.offset * RATE) :][: round(row.duration * RATE)]
        np.testing.assert_array_equal(dataset[number]["audio"].numpy().ravel(), expected)
    if at == "grid":
        assert windows.durations.sum() == pytest.approx(2 * LONG_SECONDS)


@pytest.fixture
def corpus(tmp_path):
    return Corpus(folder_of(tmp_path, {"a.wav": None, "a.json": timed.whisper()}))


def test_cues_are_joined_and_only_long_ones_are_cut(corpus):
    assert spans(corpus.windows(32)) == [(1, 33, "One two. Three, four! Five six")]
    assert spans(corpus.windows(13)) == [(1, 6.25, "One two. Three, four!"), CUES[2]]
    assert spans(corpus.windows(4)) == [*CUES[:2], *WORDS[4:]]
    assert spans(corpus.windows(4).windows(13)) == spans(corpus.windows(13))
    assert spans((corpus + corpus).windows(13)) == spans(corpus.windows(13))


def test_words_are_cut_at_the_longest_pause(tmp_path):
    words = [(n + 0.3 * (n >= 7), n + 1 + 0.3 * (n >= 7), f"w{n}") for n in range(12)]
    folder_of(tmp_path, {"a.wav": None, "a.TextGrid": timed.textgrid(words=words)})
    assert [span[:2] for span in spans(Corpus(tmp_path).windows(10))] == [(0, 7), (7.3, 12.3)]


def test_what_is_written_without_spaces_stays_so(tmp_path):
    words = [(1, 2, "你好"), (2, 3, "，世界"), (3, 4, "so"), (4, 5, "-called")]
    text = "{}{} {}{}".format(*(word for _, _, word in words))
    corpus = Corpus(
        folder_of(tmp_path, {"a.wav": None, "a.json": timed.whisper([(1, 5, text)], words)})
    )
    assert corpus.windows(10, at="grid").texts[0] == text
    assert corpus.windows(2).texts == text.split()
    assert corpus[0].intervals("words")[3].label == "-called"


def test_the_callers_texts_and_columns_are_kept(corpus):
    edited = corpus.with_column("text", "abc").with_column("speaker", "xxy")
    windows = edited.with_column("kind", "kkk").with_column("n", [1, 2, 3]).windows(13)
    assert (windows.texts, windows.speakers) == (["a b", "c"], ["x", "y"])
    assert [(row["kind"], row["n"]) for row in windows] == [("k", None), ("k", 3)]
    assert edited.windows(32)[0].speaker is None
    assert edited.with_column("language", ["en", "de", "de"]).windows(32).texts == ["a", "b c"]


def test_a_row_that_was_filtered_out_is_in_no_window(corpus):
    kept = corpus.select([2, 0])
    assert spans(kept.windows(32)) == CUES[::2]
    assert spans(kept.windows(30, at="grid")) == [(0, 3.5, CUES[0][2]), (20, SECONDS, CUES[2][2])]


def test_the_grid(corpus):
    windows = corpus.windows(16, at="grid", hop_seconds=10)
    assert spans(windows) == [
        (0, 16, "One two. Three, four!"),
        (10, 26, "Five"),
        (20, 36, "Five six"),
    ]
    assert [span[:2] for span in spans(corpus.windows(2, at="grid", hop_seconds=20))] == [
        (0, 2),
        (20, 22),
    ]
    assert len(corpus.windows(35.99, at="grid")) == 1


def test_without_words_no_text_is_cut(tmp_path):
    corpus = Corpus(folder_of(tmp_path, {"a.wav": None, "a.srt": timed.srt()}))
    with pytest.warns(FastioWarning, match="1 windows are longer than 10 s.*'a' at 20.000"):
        assert spans(corpus.windows(10))[1] == CUES[2]
    with pytest.warns(FastioWarning, match="2 of 4 windows have no transcript"):
        windows = corpus.windows(10, at="grid")
    assert windows.texts == ["One two. Three, four!", "", "", ""]
    assert windows.table.column("lacks_text").tolist() == [0, 0, 1, 1]


def test_overlapping_cues_stay_together_where_they_fit(tmp_path):
    cues = [(0, 4, "a"), (5, 9, "b"), (8, 12, "c"), *((n, n + 3, str(n)) for n in range(20, 32, 2))]
    corpus = Corpus(folder_of(tmp_path, {"a.wav": None, "a.srt": timed.srt(cues)}))
    with pytest.warns(FastioWarning, match="1 windows share some audio"):
        assert corpus.windows(10).texts == ["a", "b c", "20 22 24 26", "28 30"]


def test_a_manifests_segments_count_as_cues(tmp_path):
    write_clip(tmp_path / "a.wav", SECONDS, channels=2)
    cues = [(1, 2, "a"), (2.5, 3, "b"), (3, 4, "c"), (9, 10, "after unknown speech")]
    rows = [{"path": "a.wav", "offset": a, "end": b, "text": t, "channel": 0} for a, b, t in cues]
    rows.insert(1, rows[0] | {"channel": 1, "text": "other side"})
    corpus = Corpus(write_lines(tmp_path / "m.jsonl", rows))
    windows = corpus.windows(30)
    assert spans(windows) == [(1, 4, "a b c"), cues[3], (1, 2, "other side")]
    assert windows[0].intervals("cues") == [(0, 1, "a"), (1.5, 2, "b"), (2, 3, "c")]
    assert corpus.filter(lambda row: row.text != "b").windows(30).texts[:2] == ["a", "c"]
    with pytest.raises(SettingError, match=r"all 3 rows are of the recording 'a'.*corpus\[:-1\]"):
        windows.split(1)


def test_audio_alone_needs_the_grid(tmp_path):
    folder_of(tmp_path, {"a.wav": None})
    with pytest.raises(SettingError, match="pauses are unknown; pass at='grid'"):
        Corpus(tmp_path).windows(30)
    write_clip(tmp_path / "short.wav", 2)
    windows = Corpus(tmp_path).windows(20, at="grid")
    assert (windows.ids, windows.tracks) == (["a@0.000", "a@20.000", "short"], ())
    assert len(Corpus(tmp_path)[:0].windows(20)) == 0


def test_a_rounded_duration_gives_no_window_past_the_end(tmp_path):
    write_clip(tmp_path / "a.wav", 9.6)
    corpus = Corpus(write_lines(tmp_path / "m.jsonl", [{"path": "a.wav", "duration": 10}]))
    assert corpus.windows(5, at="grid").durations.tolist() == [5, 4.6]


def test_a_split_keeps_each_recording_on_one_side(tmp_path):
    files = {
        f"{n}.{end}": content
        for n in range(6)
        for end, content in [("wav", None), ("json", timed.whisper())]
    }
    corpus = Corpus(folder_of(tmp_path, files))
    chosen = set()
    for seed in range(4):
        held = []
        for rows in (corpus, corpus[::-1].windows(4), corpus.windows(9, at="grid", hop_seconds=3)):
            sides = [{row.path for row in side} for side in rows.split(1 / 3, seed=seed)]
            assert (len(sides[0]), len(sides[1])) == (4, 2)
            held.append(frozenset(sides[1]))
        assert all(a == b for a, b in pairwise(held))
        chosen.add(held[0])
    assert len(chosen) > 1


def test_windows_in_caches_and_precomputed_folders(tmp_path):
    files = {"a.wav": None, "b.wav": None} | {f"{n}.json": timed.whisper() for n in "ab"}
    corpus = Corpus(folder_of(tmp_path / "set", files))
    for windows in (corpus.windows(4), corpus.windows(13)):  # They share ids, and not lengths.
        plain = fastio.SpeechDataset(windows, sample_rate=RATE)
        cached = fastio.SpeechDataset(windows, sample_rate=RATE, cache=tmp_path / "cache")
        for row in [*range(len(windows))] * 2:
            np.testing.assert_allclose(cached[row]["audio"], plain[row]["audio"], atol=1e-4)
    fastio.precompute(windows, tmp_path / "out", sample_rate=RATE)
    stored = Corpus(tmp_path / "out")
    assert [row.intervals("words") for row in stored] == [row.intervals("words") for row in windows]
    assert [side.ids for side in stored.split(2)] == [side.ids for side in windows.split(2)]
    with pytest.raises(SettingError, match="stores each row whole"):
        stored.windows(4)


def test_precomputed_tracks_follow_the_trimming(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.pad(samples(1), RATE), RATE)
    write(tmp_path / "a.ctm", timed.ctm("a", [(1.25, 1.5, "word")]))
    trimming = [fastio.augment.TrimSilence()]
    fastio.precompute(Corpus(tmp_path), tmp_path / "out", sample_rate=RATE, augment=trimming)
    dataset = fastio.SpeechDataset(tmp_path / "out")
    [(start, end, _)] = dataset.corpus[0].intervals("words")
    assert start < 1
    heard = dataset[0]["audio"].numpy().ravel()[round(start * RATE) : round(end * RATE)]
    np.testing.assert_allclose(heard, samples(1)[RATE // 4 : RATE // 2], atol=1e-3)


def test_a_reference_is_of_the_same_diarized_recording(tmp_path):
    files = {"a.wav": None, "b.wav": None} | {f"{n}.srt": timed.srt() for n in "ab"}
    files["all.rttm"] = "".join(timed.rttm(n, [(0, SECONDS, "SPEAKER_00")]) for n in "ab")
    windows = Corpus(folder_of(tmp_path, files)).windows(13)
    reference = fastio.Reference(by="speaker", crop=False)
    dataset = fastio.SpeechDataset(windows, sample_rate=RATE, reference=reference)
    for row, other in enumerate([1, 0, 3, 2]):
        np.testing.assert_array_equal(dataset[row]["reference_audio"], dataset[other]["audio"])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"max_seconds": 0}, "max_seconds must be"),
        ({"max_seconds": float("nan")}, "max_seconds must be"),
        ({"max_seconds": 5, "at": "words"}, "at must be"),
        ({"max_seconds": 5, "hop_seconds": 1}, "only to at='grid'"),
        ({"max_seconds": 5, "at": "grid", "hop_seconds": 0}, "hop_seconds must be"),
    ],
)
def test_wrong_arguments(corpus, arguments, problem):
    with pytest.raises(SettingError, match=problem):
        corpus.windows(**arguments)


def test_joined_rows_are_not_cut(corpus):
    with pytest.raises(SettingError, match=r"Call windows\(\) before joined"):
        corpus.joined(30).windows(5)

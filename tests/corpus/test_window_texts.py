"""A window says what its rows do, whatever the track that gives the times says."""

from contextlib import nullcontext

import numpy as np
import pytest

from fastio import Corpus
from fastio.errors import FastioWarning
from tests.corpus import timed_helpers as timed
from tests.corpus.helpers import write_lines
from tests.corpus.timed_helpers import CUES, WORDS, folder_of, spans

ALIGNED = [(a, b, word.lower().strip(".,!")) for a, b, word in WORDS]


def said(corpus):
    return [text for text in corpus.texts if text]


def aligned(root, words=ALIGNED):
    return Corpus(
        folder_of(root, {"a.wav": None, "a.srt": timed.srt(), "a.ctm": timed.ctm("a", words)})
    )


def listed(root, words, text, **options):
    folder_of(root, {"a.wav": None, "a.ctm": timed.ctm("a", words)})
    return Corpus(write_lines(root / "m.jsonl", [{"path": "a.wav", "text": text}]), **options)


def test_an_aligner_does_not_change_the_case_or_the_punctuation(tmp_path):
    corpus = aligned(tmp_path)
    assert spans(corpus.windows(1.5)) == WORDS
    assert said(corpus.windows(5, at="grid")) == ["One two. Three,", "four!", "Five", "six"]


@pytest.mark.parametrize("at", ["pauses", "grid"])
@pytest.mark.parametrize("words", [WORDS, []])
def test_edited_texts_are_kept(tmp_path, at, words):
    corpus = Corpus(folder_of(tmp_path, {"a.wav": None, "a.json": timed.whisper(words=words)}))
    edited = corpus.with_column("text", ["one 2", "three [name] four", "five"])
    for rows in (edited, edited + edited, edited.windows(36)):
        assert said(rows.windows(18, at=at)) == ["one 2 three [name] four", "five"]


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        ("in nineteen ten we ran", "In 1910, we ran.", [(0, 1), (2, 5), (6, 7), (8, 9)]),
        ("so <unk> went um home", 'So "Zoë" went home', [(0, 1), (2, 3), (4, 5), (8, 9)]),
        ("we ran", "We all ran", [(0, 1), (1, 2), (2, 3)]),
    ],
)
def test_words_that_differ_take_the_times_between_their_neighbours(tmp_path, words, text, expected):
    corpus = listed(tmp_path, [(2 * n, 2 * n + 1, w) for n, w in enumerate(words.split())], text)
    with pytest.warns(match="are longer") if "1910" in text else nullcontext():
        found = spans(corpus.windows(1))
    assert found == [(*span, word) for span, word in zip(expected, text.split(), strict=True)]


def test_text_without_spaces_is_cut_between_its_characters(tmp_path):
    corpus = listed(
        tmp_path, [(1, 2, "你好"), (3, 4, "世界"), (20, 21, "再见")], "你好，世界。再见！"
    )
    assert said(corpus.windows(10)) == ["你好，世界。", "再见！"]


def test_a_long_transcript_keeps_its_place_after_a_passage_that_it_lacks(tmp_path):
    names = [f"w{n}" for n in np.random.default_rng(0).zipf(1.3, 3500)]
    kept = [n for n in range(3500) if n % 37 and not 900 <= n < 1500]
    words = [(n / 100, (n + 1) / 100, name) for n, name in enumerate(names)]
    corpus = listed(tmp_path, words, " ".join(names[n].upper() for n in kept))
    expected = [[names[n].upper() for n in kept if n // 500 == second] for second in range(8)]
    assert [text.split() for text in corpus.windows(5, at="grid").texts] == expected


def test_cues_that_linger_on_the_screen_are_cut_by_their_own_words(tmp_path):
    cues = [(2 * n, 2 * n + 4, f"Yes, W{n}.") for n in range(16)]
    words = [(n, n + 1, f"w{n // 2}" if n % 2 else "yes") for n in range(32)]
    files = {"a.wav": None, "a.srt": timed.srt(cues), "a.ctm": timed.ctm("a", words)}
    corpus = Corpus(folder_of(tmp_path, files))
    assert " ".join(corpus.windows(7).texts) == " ".join(corpus.texts)


def test_edited_windows_that_overlap_say_each_word_once(tmp_path):
    windows = aligned(tmp_path).windows(24, at="grid", hop_seconds=3)
    edited = windows.with_column("text", map(str.upper, windows.texts))
    assert said(edited.windows(14)) == ["ONE TWO. THREE, FOUR!", "FIVE SIX"]


def test_a_cue_that_the_aligner_failed_on_is_not_lost(tmp_path):
    corpus = aligned(tmp_path, ALIGNED[:2] + ALIGNED[4:])
    assert said(corpus.windows(18, at="grid")) == ["One two. Three, four!", "Five six"]
    with pytest.warns(FastioWarning, match="2 of 8 windows have no transcript"):
        assert said(corpus.windows(5, at="grid")) == ["Five", "six"]
    assert spans(corpus.select([0, 2]).windows(36)) == [CUES[0], CUES[2]]


def test_a_grid_that_cuts_a_cue_without_words_has_no_transcript(tmp_path):
    folder_of(tmp_path, {"a.wav": None, "a.json": timed.whisper(words=WORDS[:4])})
    with pytest.warns(FastioWarning, match="2 of 3 windows have no transcript"):
        assert said(Corpus(tmp_path).windows(14, at="grid")) == ["One two. Three, four!"]


def test_aligned_segments_are_not_joined_across_what_nobody_transcribed(tmp_path):
    folder_of(tmp_path, {"a.wav": None, "a.ctm": timed.ctm("a", ALIGNED)})
    rows = [{"path": "a.wav", "offset": a, "duration": b - a, "text": text} for a, b, text in CUES]
    windows = Corpus(write_lines(tmp_path / "m.jsonl", rows)).windows(36)
    assert spans(windows) == [(1, 6.25, "One two. Three, four!"), CUES[2]]


def test_a_translation_is_neither_cut_nor_replaced(tmp_path):
    with pytest.warns(FastioWarning, match=r"longer than 14 s.*columns=\{'text': None\}"):
        assert said(listed(tmp_path, WORDS, "Eins zwei").windows(14)) == ["Eins zwei"]
    corpus = listed(tmp_path, WORDS, "Eins zwei", columns={"text": None})
    assert said(corpus.windows(14)) == ["One two. Three, four!", "Five six"]


def test_kaldis_mark_for_silence_is_no_word(tmp_path):
    words = [(0, 1, "<eps>"), (1, 2, "one"), (2, 34, "<eps>"), (34, 35, "two")]
    corpus = Corpus(folder_of(tmp_path, {"a.wav": None, "a.ctm": timed.ctm("a", words)}))
    assert corpus.texts == ["one two"] and spans(corpus.windows(30)) == words[1::2]


UNSPACED_CUES = [(1, 3, "你好，世界。"), (4, 6, "再见 朋友"), (7, 9, "“はい”"), (33, 35, "OK 好")]
UNSPACED_WORDS = [(1, 2, "你好，"), (2, 3, "世界。"), (4, 5, "再见"), (5, 6, "朋友")]
UNSPACED_WORDS += [(7, 9, "“はい”"), (33, 34, "OK"), (34, 35, "好")]
UNSPACED_FILES = {
    "cues": {"a.srt": timed.srt(UNSPACED_CUES)},
    "words": {"a.json": timed.whisper(UNSPACED_CUES, UNSPACED_WORDS)},
    "aligned": {"a.srt": timed.srt(UNSPACED_CUES), "a.ctm": timed.ctm("a", UNSPACED_WORDS)},
}


@pytest.mark.parametrize("at", ["pauses", "grid"])
@pytest.mark.parametrize("files", UNSPACED_FILES)
def test_chinese_and_japanese_cues_gain_no_space_and_lose_none(tmp_path, files, at):
    folder = folder_of(tmp_path / "set", {"a.wav": None} | UNSPACED_FILES[files])
    first, path = "你好，世界。再见 朋友“はい”", {"path": "set/a.wav"}
    lists = [
        [path | {"offset": a, "duration": b - a, "text": text} for a, b, text in UNSPACED_CUES],
        [path | {"text": f"{first} OK 好"}],
    ]
    assert said(Corpus(folder).windows(36, at=at)) == [f"{first} OK 好"]
    for rows in lists:
        assert said(Corpus(write_lines(tmp_path / "m.jsonl", rows)).windows(18, at=at))[0] == first
    if files != "aligned":
        bare = Corpus(write_lines(tmp_path / "m.jsonl", [path]))
        assert said(bare.windows(18, at=at)) == [first, "OK 好"]


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        ("今日は", "晴れ", "今日は晴れ"),
        ("<i>你好，</i>", "<i>𠮷田</i>", "你好，𠮷田"),
        ("他说……", "再见<br>朋友", "他说……再见朋友"),
        ("你好", "Hello", "你好 Hello"),
        ("안녕", "하세요", "안녕 하세요"),
        ("Well…", "“Yes”", "Well… “Yes”"),
    ],
)
def test_the_lines_of_a_cue_and_the_cues_of_a_short_clip(tmp_path, first, second, text):
    files = {"a.wav": None, "a.srt": timed.srt([(0, 2, f"{first}\n{second}")])}
    files |= {"b.wav": None, "b.vtt": timed.vtt([(0, 1, first), (1, 2, second)])}
    assert Corpus(folder_of(tmp_path, files, 2)).texts == [text, text]

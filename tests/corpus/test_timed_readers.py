"""Each kind of timed file gives the intervals that an independent reader does."""

import html
import json
import re

import lhotse
import pytest
import srt as srt_library
import webvtt
from lhotse.supervision import AlignmentItem
from praatio import textgrid as praat
from pyannote.core import Annotation, Segment

from fastio import Corpus
from fastio.errors import CorpusError, FastioWarning
from tests.corpus import timed_helpers as timed
from tests.corpus.helpers import write, write_clip, write_lines
from tests.corpus.timed_helpers import CUES, WORDS, assert_same, track


@pytest.fixture
def read(tmp_path):
    """Opens a timed file as that of a manifest's one row, which nothing then cuts."""

    def opened(name, content, clip="a", **row):
        write_clip(tmp_path / f"{clip}.wav", channels=2)
        write(tmp_path / name, content)
        return Corpus(
            write_lines(tmp_path / "m.jsonl", [{"path": f"{clip}.wav", "text": "x", **row}])
        )

    return opened


def real_files(data, pattern, count):
    paths = sorted((data / "timed").rglob(pattern))
    assert len(paths) == count
    return paths


def plain(text):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", text)).split())


def assert_like_praatio(corpus, path):
    grid = praat.openTextgrid(path, False, reportingMode="silence", duplicateNamesMode="rename")
    assert len(corpus.tracks) >= len(grid.tiers) > 0
    for name, tier in zip(corpus.tracks, grid.tiers, strict=False):
        assert name == tier.name or name.startswith("tier_")
        assert_same(track(corpus, name), [(e[0], e[-2], e[-1]) for e in tier.entries])


def test_real_textgrids(data, read):
    for path in real_files(data, "*.TextGrid", 39):
        assert_like_praatio(read("a.TextGrid", path.read_bytes()), path)


@pytest.mark.parametrize("form", ["short_textgrid", "long_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_textgrids_that_praatio_writes(tmp_path, read, form, encoding):
    grid = praat.Textgrid()
    odd = [(0.5, 1, 'she said "1 [2]" ! <exists>'), (1, 2, "two\nlines"), (3, 4.25, "ñ 語")]
    grid.addTier(praat.IntervalTier("ann - words", odd, 0, 9))
    grid.addTier(praat.PointTier("tones", [(1.5, "H*"), (2, "L")], 0, 9))
    grid.addTier(praat.IntervalTier("bob - words", [(2, 3, "hm")], 0, 9))
    grid.save(str(path := tmp_path / "grid"), form, includeBlankSpaces=True)
    corpus = read("a.TextGrid", path.read_text().encode(encoding))
    assert_like_praatio(corpus, path)
    assert_same(track(corpus, "words"), sorted([*odd, (2, 3, "hm")]))


def test_real_srt_files(data, read):
    for path in real_files(data, "*.srt", 4):
        content = path.read_bytes()
        cues = srt_library.parse(content.decode(json.detect_encoding(content)))
        expected = [
            (c.start.total_seconds(), c.end.total_seconds(), plain(c.content)) for c in cues
        ]
        assert_same(track(read("a.srt", content), "cues"), expected)


def cues_of_webvtt(path):
    def seconds(time):
        return time.in_seconds() + time.milliseconds / 1000

    return [(seconds(c.start_time), seconds(c.end_time), c.text) for c in webvtt.read(path)]


def test_real_webvtt_files(data, read):
    ordinary, rolling = real_files(data, "*.vtt", 2)
    expected = [(a, b, plain(text)) for a, b, text in cues_of_webvtt(ordinary) if plain(text)]
    corpus = read("a.vtt", ordinary.read_bytes())
    assert_same(track(corpus, "cues"), expected)
    assert track(corpus, "speakers")[0] == (9.165, 10.792, "a/Narrator")

    # webvtt-py gives what is on the screen, and so each line twice.
    corpus = read("a.vtt", rolling.read_bytes())
    said = [(a, b, plain(text.strip().split("\n")[-1])) for a, b, text in cues_of_webvtt(rolling)]
    assert_same(track(corpus, "cues"), said[:3])
    assert track(corpus, "words")[2:4] == [(304.08, 304.199, "this"), (304.199, 304.379, "will")]


def test_subtitles_that_other_libraries_write(tmp_path, read):
    captions = [webvtt.Caption(timed.clock(a, "."), timed.clock(b, "."), t) for a, b, t in CUES]
    captions[1].identifier = "second"
    captions[1].comments = ["A remark"]
    for name, save in [("a.vtt", "save"), ("a.srt", "save_as_srt")]:
        getattr(webvtt.WebVTT(captions=captions), save)(str(path := tmp_path / f"b{name}"))
        content = path.read_bytes()
        path.unlink()
        assert_same(track(read(name, content), "cues"), CUES)


ROLLING = """WEBVTT
Kind: captions

00:00:01.000 --> 00:00:02.990 align:start position:0%
{blank}
so<00:00:01.500><c> no</c>

00:00:02.990 --> 00:00:03.000 align:start position:0%
so no
{blank}

00:00:03.000 --> 00:00:04.990 align:start position:0%
so no
no

00:00:04.990 --> 00:00:05.000 align:start position:0%
no
{blank}

00:00:05.000 --> 00:00:05.990 align:start position:0%
no
no

00:00:05.990 --> 00:00:06.000 align:start position:0%
{blank}
{blank}

00:00:06.000 --> 00:00:07.000 align:start position:0%
{blank}
no
"""


@pytest.mark.parametrize("blank", [" ", ""])
def test_rolling_captions_say_each_line_once_and_keep_true_repeats(tmp_path, read, blank):
    text = ROLLING.format(blank=blank)
    expected = [(1, 2.99, "so no"), (3, 4.99, "no"), (5, 5.99, "no"), (6, 7, "no")]
    corpus = read("a.vtt", text)
    assert_same(track(corpus, "cues"), expected)
    assert_same(track(corpus, "words"), [(1, 1.5, "so"), (1.5, 2.99, "no"), *expected[1:]])
    (tmp_path / "a.vtt").unlink()
    converted = re.sub(r"<[^>]*>| align.*", "", text).partition("\n\n")[2].replace(".", ",")
    assert_same(track(read("a.srt", converted), "cues"), expected)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace("\n", "  \n") + "\n\n\x1a",
        lambda text: re.sub(r"(?m)^\d\n", "", text),
        lambda text: text.replace(",000", ".0").replace("00:00:", "0:").replace(" --> ", "-->"),
        lambda text: text.replace("One two", "{\\an8}<i>One\n\n<font color='red'>two"),
        lambda text: text.replace("Five six", "Five&nbsp;<b>six"),
        lambda text: "\n\n".join(reversed(text.strip().split("\n\n"))),
    ],
)
def test_subtitles_as_people_save_them(read, saved):
    assert_same(track(read("a.SRT", saved(timed.srt())), "cues"), CUES)


def test_text_that_looks_like_markup_stays(read):
    texts = ["42", "a < b > c & d", "<unk> R&D &copy", "go --> there", "10:30 to 11:00", "7"]
    cues = [(n, n + 1, text) for n, text in enumerate(texts)]
    assert_same(track(read("a.srt", timed.srt(cues)), "cues"), cues)
    assert_same(track(read("a.vtt", timed.vtt(cues)), "cues"), cues)


def test_real_whisper_files(data, read):
    for path in real_files(data, "*.json", 3):
        segments = json.loads(path.read_bytes())["segments"]
        corpus = read("a.json", path.read_bytes())
        cues = [(each["start"], each["end"], each["text"].strip()) for each in segments]
        words = [word for each in segments for word in each["words"] or ()]
        assert_same(track(corpus, "cues"), cues)
        assert_same(
            track(corpus, "words") or [], [(w["start"], w["end"], w["word"].strip()) for w in words]
        )


def test_whisperx_words_without_times_and_its_speakers(read):
    words = [{"word": "in", "start": 1, "end": 2}, {"word": "19"}, {"text": "84"}]
    words += [{"word": "it", "start": 3, "end": 4}]
    segments = [
        {"start": 1, "end": 4, "text": "in 19 84 it", "words": words, "speaker": "SPEAKER_00"}
    ]
    segments += [{"start": 5, "end": 6, "text": "not aligned", "words": []}]
    corpus = read("a.json", json.dumps({"segments": segments}))
    expected = [(1, 2, "in"), (2, 2.5, "19"), (2.5, 3, "84"), (3, 4, "it"), (5, 6, "not aligned")]
    assert_same(track(corpus, "words"), expected)
    assert track(corpus, "speakers") == [(1, 4, "a/SPEAKER_00")]


def test_segments_without_text(read):
    corpus = read("a.json", re.sub('"text": "[^"]*"', '"text": null', timed.whisper()))
    assert track(corpus, "cues") == CUES
    assert read("a.json", '{"segments": [{"start": 0, "end": 1}]}').tracks == ()


def test_the_json_of_whisper_cpp_and_of_transformers(read):
    entries = [{"offsets": {"from": a * 1000, "to": b * 1000}, "text": f" {t}"} for a, b, t in CUES]
    assert track(read("a.json", json.dumps({"transcription": entries})), "cues") == CUES
    entries = [{"timestamp": [a, b], "text": f" {t}"} for a, b, t in CUES]
    assert track(read("a.json", json.dumps({"text": "", "chunks": entries})), "cues") == CUES


def test_yodas_captions_with_and_without_ends(read):
    corpus = read("a.json", timed.yodas())
    assert_same(
        track(corpus, "cues"), [(1, 4, CUES[0][2]), (4, 7, CUES[1][2]), (20, 34, CUES[2][2])]
    )
    assert_same(track(corpus, "words")[:3], [(1, 2.25, "One"), (2.25, 4, "two."), (4, 5, "Three,")])
    captions = [
        {"start": 0, "duration": 900, "text": "a"},
        {"start": 1000, "end": 1500, "text": "b"},
    ]
    corpus = read("a.json", json.dumps({"transcript": captions}))
    assert (corpus.tracks, track(corpus, "cues")) == (("cues",), [(0, 0.9, "a"), (1, 1.5, "b")])


def test_real_rttm_file(data):
    [path] = real_files(data, "*.rttm", 1)
    corpus, turns = Corpus(path.parent), lhotse.SupervisionSet.from_rttm(path)
    assert corpus.ids == ["dev00", "dev01"]
    for row, name in enumerate(corpus.ids):
        expected = [(s.start, s.end, s.speaker) for s in turns if s.recording_id == name]
        assert_same(track(corpus, "speakers", row), expected)


@pytest.mark.parametrize("uri", [None, "waveform", "a"])
def test_rttm_that_pyannote_writes(read, uri):
    annotation = Annotation(uri=uri)
    annotation[Segment(0.5, 2)], annotation[Segment(1, 3.25)] = "SPEAKER_00", "Ann"
    about = f"SPKR-INFO {uri} 1 <NA> <NA> <NA> unknown Ann <NA> <NA>\n"
    corpus = read("a.rttm", about + annotation.to_rttm())
    assert track(corpus, "speakers") == [(0.5, 2, "a/SPEAKER_00"), (1, 3.25, "Ann")]


def test_real_ctm_files(data, tmp_path, read):
    for path in real_files(data, "*.ctm", 2):
        name = path.read_text().split()[0]
        # Lhotse reads only numbered channels.
        numbered = write(
            tmp_path / "numbered", path.read_text().replace(" A ", " 0 ").replace(" B ", " 1 ")
        )
        whole = lhotse.SupervisionSegment("s", name, 0, 1000)
        [aligned] = lhotse.SupervisionSet.from_segments([whole]).with_alignment_from_ctm(numbered)
        expected = [(item.start, item.end, item.symbol) for item in aligned.alignment["word"]]
        assert_same(track(read(path.name, path.read_bytes(), clip=name), "words"), expected)


def test_each_side_of_a_call_has_its_own_words(tmp_path, read):
    for first, second in ["AB", "12", "01"]:
        content = (
            ";; a remark\n" + timed.ctm("a", WORDS[:2], first) + timed.ctm("a", WORDS[2:], second)
        )
        for row, expected in [
            ({"channel": 0}, WORDS[:2]),
            ({"channel": 1}, WORDS[2:]),
            ({}, WORDS),
        ]:
            assert_same(track(read("all.ctm", content, **row), "words"), expected)
    assert read("a.phones.ctm", timed.ctm("a")).tracks == ("phones", "words")


def test_real_audacity_files(data, read):
    commas, unnamed, bands = real_files(data, "*.txt", 3)
    expected = [(43352.824046, 43525.837661, "music"), (43512.446969, 43531.343483, "speech_male")]
    assert track(read("a.txt", commas.read_bytes()), "cues") == expected
    expected = [(1, 4, "music"), (4, 7, ""), (7, 9, "speech_male")]
    assert track(read("a.txt", unnamed.read_bytes()), "cues") == expected
    lines = [line.split("\t") for line in bands.read_text().splitlines()[::2]]
    assert track(read("a.txt", bands.read_bytes()), "cues") == [
        (float(a), float(b), t) for a, b, t in lines
    ]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.srt", timed.srt().replace("04,000 -->", "04,000 ->"), "line 6: expected times"),
        ("a.srt", timed.srt().replace("00:00:04", "00:00:O4"), "line 6: expected times"),
        ("a.srt", timed.srt().replace("00:00:04", "00:00:09"), "line 6: the cue ends before"),
        ("a.srt", re.sub("00:00:04.*\n", "", timed.srt()), "line 5: cue 2 has no times"),
        ("a.srt", timed.srt() + "\n4\n00:00:3", "line 13: cue 4 has no times"),
        ("a.srt", "Just some words.\n", "line 1: 'Just some words.' has no times"),
        ("a.srt", timed.srt().replace("One", "Café").encode("cp1252"), "line 3: byte 0xe9"),
        ("a.vtt", timed.vtt() + "\n00:00:35.000 -->", "line 12: expected times"),
        ("a.TextGrid", timed.textgrid(w=WORDS)[:-7], "line 29: expected a label in quotes"),
        (
            "a.TextGrid",
            timed.textgrid(w=WORDS).replace("\n6\n", "\n5\n"),
            "line 28: expected no more",
        ),
        ("a.TextGrid", timed.textgrid(w=[(2, 1, "x")]), "line 14: expected an end after 2"),
        ("a.TextGrid", "", "line 1: expected"),
        ("a.ctm", timed.ctm("a") + "a 1 nan 1 x", "line 7: expected 'RECORDING CHANNEL"),
        ("all.rttm", "SPEAKER a 1 0.5 -1 <NA> <NA> x", "line 1: expected 'SPEAKER"),
        ("a.txt", timed.audacity() + "oops\n", "line 4: expected 'START END LABEL'"),
        ("a.json", timed.whisper()[:-9], "line 1: not valid JSON"),
        ("a.json", timed.whisper().replace("6.25,", '"6",', 1), r"segments\[1\]: 'end' is '6'"),
        (
            "a.json",
            '{"transcript": [{"start": 1.5, "text": "a"}]}',
            r"transcript\[0\]: .*whole milliseconds",
        ),
        ("a.json", timed.yodas().replace('"w"', '"x"'), r"transcript\[0\]: 'w' is missing"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_an_error_with_its_line(tmp_path, read, name, content, problem):
    with pytest.raises(CorpusError, match=f"{name}, {problem}"):
        read(name, content)
    assert Corpus(tmp_path / "m.jsonl", timed=False).tracks == ()


@pytest.fixture
def aligned_cuts(tmp_path):
    recording = lhotse.Recording.from_file(write_clip(tmp_path / "a.wav", timed.SECONDS))
    supervisions = [
        lhotse.SupervisionSegment(f"s{a}", "a", a, b - a, text=text).with_alignment(
            "word",
            [AlignmentItem(w, s, e - s) for s, e, w in [(a, a, ""), *timed.within((a, b), WORDS)]],
        )
        for a, b, text in CUES
    ]
    lhotse.RecordingSet.from_recordings([recording]).to_file(tmp_path / "recordings.jsonl")
    lhotse.SupervisionSet.from_segments(supervisions).to_file(tmp_path / "supervisions.jsonl")
    whole = lhotse.CutSet.from_manifests(
        lhotse.RecordingSet([recording]), lhotse.SupervisionSet(supervisions)
    )
    return whole.trim_to_supervisions().to_eager()


@pytest.mark.parametrize("form", ["supervisions", "cuts", "object", "faster", "padded"])
def test_lhotse_alignments(tmp_path, aligned_cuts, form):
    speed, before = 1.25 if form == "faster" else 1, 0
    cuts = aligned_cuts.perturb_speed(speed).to_eager() if form == "faster" else aligned_cuts
    source = cuts
    if form == "padded":
        source = lhotse.CutSet(
            [cut.pad(cut.duration + (before := 1), direction="left") for cut in cuts]
        )
    elif form == "cuts":
        cuts.to_file(source := tmp_path / "cuts.jsonl.gz")
    elif form == "supervisions":
        source = tmp_path / "supervisions.jsonl"
    corpus = Corpus(source)
    for row, cut in zip(corpus, cuts, strict=True):
        items = [item for item in cut.supervisions[0].alignment["word"] if item.symbol]
        shift = before - cut.start
        assert_same(
            row.intervals("words"), [(i.start + shift, i.end + shift, i.symbol) for i in items]
        )
    if form in ("cuts", "supervisions"):
        assert timed.spans(corpus.windows(10))[0] == (1, 6.25, "One two. Three, four!")


def test_alignments_that_lhotse_has_left_behind_are_not_used(tmp_path, aligned_cuts):
    (folder := tmp_path / "shar").mkdir()
    lhotse.CutSet(list(aligned_cuts)[1:]).to_shar(folder, fields={"recording": "wav"})
    with pytest.warns(FastioWarning, match="2 alignments that lie outside"):
        assert Corpus(folder).tracks == ()

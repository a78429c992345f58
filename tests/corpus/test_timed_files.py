"""Which timed files go with which clips, and what rows they give."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastio import Corpus
from fastio.errors import CorpusError, FastioWarning, SettingError
from tests.corpus import timed_helpers as timed
from tests.corpus.helpers import RATE, encoded, heard, samples, write, write_lines, write_tar
from tests.corpus.timed_helpers import CUES, SECONDS, WORDS, folder_of, spans, track

TEXT = " ".join(text for _, _, text in CUES)
OTHERS = [(2.0, 3.0, "Eins"), (5.0, 6.0, "zwei")]
WITH_CUES = {
    "a.srt": timed.srt(),
    "a.wav.srt": timed.srt(),
    "a.en-US.vtt": timed.vtt(),
    "a.json": timed.whisper(),
    "a.en.json": timed.whisper(),
    "a.txt": timed.audacity(),
}


@pytest.mark.parametrize("name", WITH_CUES)
@pytest.mark.parametrize("place", ["beside", "parallel", "given", "listed", "shard", "by shard"])
def test_a_long_recording_gives_a_row_for_each_cue(tmp_path, name, place):
    content, source, options = WITH_CUES[name], tmp_path / "set", {}
    folder = {"parallel": "set/subs", "given": "other", "by shard": "other"}.get(place, "set/wavs")
    if "shard" in place:
        members = {"a.wav": encoded(SECONDS)} | ({name: content} if place == "shard" else {})
        source = write_tar(tmp_path / "s.tar", members)
    folder_of(tmp_path, {"set/wavs/a.wav": None} | {f"{folder}/{name}": content})
    if folder == "other":
        options["timed"] = tmp_path / folder
    corpus = Corpus([source / "wavs/a.wav"] if place == "listed" else source, **options)
    assert spans(corpus) == CUES
    assert corpus.ids == ["a@1.000", "a@4.000", "a@20.000"]
    assert corpus[1].intervals("cues") == [(0, 2.25, CUES[1][2])]
    np.testing.assert_array_equal(heard(corpus, 1), samples(SECONDS)[4 * RATE : 50_000])


def test_a_short_recording_and_a_manifests_row_stay_rows(tmp_path):
    files = {"a.wav": None, "a.srt": timed.srt(CUES[:2]), "b.wav": None, "b.lab": "Its own."}
    corpus = Corpus(folder_of(tmp_path, files | {"b.ctm": timed.ctm("b", WORDS[:1])}, 30))
    assert (corpus.ids, corpus.texts) == (["a", "b"], ["One two. Three, four!", "Its own."])
    assert corpus.table.pick_intervals("words", [0, 1]) == [None, WORDS[:1]]

    folder_of(tmp_path / "x", {"a.wav": None, "a.json": timed.whisper()})
    rows = [{"path": "x/a.wav", "text": "All."}]
    corpus = Corpus(write_lines(tmp_path / "m.jsonl", rows))
    assert (corpus.texts, corpus[0].offset, corpus[0].intervals("words")) == (["All."], None, WORDS)
    [row] = Corpus(write_lines(tmp_path / "m.jsonl", [rows[0] | {"offset": 3, "duration": 1.5}]))
    assert row.intervals("words") == [(0, 0.5, "two."), (1, 1.5, "Three,")]
    with pytest.raises(SettingError, match="no track 'phones'; it has 'cues', 'words'"):
        row.intervals("phones")


def test_all_that_whisper_writes_at_once(tmp_path):
    shorter = [(a, b, word) for a, b, word in WORDS]
    tsv = "start\tend\ttext\n" + "".join(
        f"{a * 1000:.0f}\t{b * 1000:.0f}\t{t}\n" for a, b, t in CUES
    )
    files = {"a.wav": None, "a.json": timed.whisper(language="en"), "a.srt": timed.srt(shorter)}
    files |= {"a.vtt": timed.vtt(), "a.tsv": tsv, "a.txt": TEXT.replace(". ", ".\n")}
    corpus = Corpus(folder_of(tmp_path, files))
    assert (spans(corpus), corpus.languages, corpus.extra_columns) == (CUES, ["en"] * 3, ())


@pytest.mark.parametrize("edited", [OTHERS, [(1.5, *CUES[0][1:]), *CUES[1:]]])
def test_files_that_disagree_are_refused_until_one_is_chosen(tmp_path, edited):
    files = {"a.wav": None, "a.en.srt": timed.srt(), "a.de.srt": timed.srt(edited)}
    folder = folder_of(tmp_path / "set", files)
    shard = write_tar(tmp_path / "s.tar", files | {"a.wav": encoded(SECONDS)})
    for source in (folder, shard):
        with pytest.raises(CorpusError, match=r"different cues.*columns=\{'text': 'de.srt'\}"):
            Corpus(source)
        assert spans(Corpus(source, columns={"text": "de.srt"})) == edited
        assert (
            Corpus(source, columns={"text": None}).texts
            == Corpus(source, timed=False).texts
            == [""]
        )
    manifest = write_lines(tmp_path / "m.jsonl", [{"path": "set/a.wav", "text": "x"}])
    with pytest.raises(CorpusError, match=rf"timed='{folder}/\*.de.srt'"):
        Corpus(manifest)
    assert track(Corpus(manifest, timed=f"{folder}/*.de.srt"), "cues") == edited


def test_words_of_two_tools_are_both_kept(tmp_path):
    files = {"a.wav": None, "a.json": timed.whisper(), "a.TextGrid": timed.textgrid(words=OTHERS)}
    corpus = Corpus(folder_of(tmp_path, files))
    assert (track(corpus, "words"), track(corpus, "words.json")) == (OTHERS, WORDS)


@pytest.mark.parametrize(
    ("audio", "subtitles"),
    [
        ("wavs/{}/1.wav", "subs/{}/1.srt"),
        ("{}/wavs/1.wav", "{}/subs/1.srt"),
        ("{}/1.wav", "{}/1.srt"),
    ],
)
def test_namesakes_go_by_their_folders(tmp_path, audio, subtitles):
    names = ["ann", "bob", "cat"]
    files = {audio.format(name): None for name in names}
    files |= {subtitles.format(name): timed.srt([(0, 1, name)]) for name in names[1:]}
    with pytest.warns(FastioWarning, match="1 of 3 rows have no transcript"):
        assert Corpus(folder_of(tmp_path / "set", files, 1)).texts == ["", "bob", "cat"]
    rows = [{"path": f"set/{audio.format(name)}", "text": "x"} for name in names[:2]]
    (tmp_path / "set" / subtitles.format("cat")).unlink()
    corpus = Corpus(write_lines(tmp_path / "m.jsonl", rows), timed=tmp_path / "set")
    assert corpus.table.pick_intervals("cues", [0, 1]) == [None, [(0, 1, "bob")]]


def test_a_file_that_fits_two_clips_or_none(tmp_path):
    folder_of(tmp_path / "x", {"ann/1.wav": None, "bob/1.wav": None, "subs/1.srt": timed.srt()}, 1)
    with pytest.raises(CorpusError, match=r"1\.srt may be of a clip in .*ann or in .*bob"):
        Corpus(tmp_path / "x")
    folder_of(
        tmp_path / "y",
        {"a.wav": None, "b.srt": "", "all.rttm": timed.rttm("c", CUES[:0] + OTHERS)},
        1,
    )
    with pytest.warns(FastioWarning, match=r"2 timed files that are named like no clip.*all\.rttm"):
        Corpus(tmp_path / "y")
    with pytest.raises(CorpusError, match=r"has no timed file that is named like a clip.*'a\.srt'"):
        Corpus(tmp_path / "y", timed=tmp_path / "x")
    with pytest.raises(CorpusError, match="is no folder or file"):
        Corpus(tmp_path / "y", timed=tmp_path / "z")
    with pytest.raises(SettingError, match="timed must be"):
        Corpus(tmp_path / "y", timed=True)


def test_a_dotted_name_goes_with_its_own_clip(tmp_path):
    files = {"a.wav": None, "a.b.wav": None, "a.srt": timed.srt([(0, 1, "A")])}
    corpus = Corpus(folder_of(tmp_path, files | {"a.b.srt": timed.srt([(0, 1, "B")])}, 1))
    assert dict(zip(corpus.ids, corpus.texts, strict=True)) == {"a": "A", "a.b": "B"}


def test_one_timed_file_among_many_plain_ones(tmp_path):
    files = {
        f"{n}.{end}": json.dumps({"text": "x"}) if end == "json" else None
        for n in range(40)
        for end in ("wav", "json")
    }
    folder_of(tmp_path, files, 0.01)
    folder_of(tmp_path, {"22.wav": None, "22.json": timed.whisper()})
    assert len(Corpus(tmp_path)) == 39 + len(CUES)


@pytest.mark.parametrize("ending", ["json", "info.json"])
def test_one_timed_file_among_a_manifests_plain_ones(tmp_path, ending):
    files = {f"{n}.wav": None for n in range(40)} | {f"{n}.{ending}": "{}" for n in range(40)}
    folder = folder_of(tmp_path / "audio", files | {"22.json": timed.whisper()}, 0.01)
    manifest = write_lines(tmp_path / "m.jsonl", [{"path": f"audio/{n}.wav"} for n in range(40)])
    corpus = Corpus(manifest, timed=folder if ending == "json" else None)
    assert timed.track(corpus, "cues", 22) == CUES


def test_a_corpus_folder_with_alignments_in_a_folder_of_their_own(tmp_path):
    files = {"metadata.csv": "a|One two.\n", "wavs/a.wav": None}
    corpus = Corpus(
        folder_of(tmp_path, files | {"TextGrid/x/a.TextGrid": timed.textgrid(words=WORDS)})
    )
    assert (corpus.texts, corpus[0].intervals("words")) == (["One two."], WORDS)


def test_embedded_audio_goes_by_its_id(tmp_path):
    rows = [{"audio": {"bytes": encoded(SECONDS), "path": "a.wav"}}]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "m.parquet")
    corpus = Corpus(path, timed=folder_of(tmp_path / "subs", {"a.srt": timed.srt()}))
    windows = corpus.windows(15)
    assert windows.texts == ["One two. Three, four!", "Five six"]
    np.testing.assert_array_equal(heard(windows, 1), samples(SECONDS)[20 * RATE : 33 * RATE])


def test_tiers_become_the_text_only_when_named(tmp_path):
    folder_of(tmp_path, {"a.wav": None, "a.TextGrid": timed.textgrid(ann=CUES[::2], bob=CUES[1:2])})
    with pytest.warns(FastioWarning, match=r"tiers \['ann', 'bob'\]"):
        assert Corpus(tmp_path).texts == [""]
    assert spans(Corpus(tmp_path, columns={"text": "bob"})) == CUES[1:2]
    corpus = Corpus(tmp_path, columns={"text": "*"}, speaker_map={"ann": 7, "bob": 2})
    assert (spans(corpus), corpus.rows([0, 1, 2]).speaker_numbers) == (CUES, [7, 2, 7])


def test_a_diarizers_speaker_is_another_person_in_each_recording(tmp_path):
    turns = [(0.5, 4.05, "SPEAKER_00"), (4.05, 25, "SPEAKER_01"), (24, 34, "MEE009")]
    files = {f"{name}.{end}": None for name in ("x/a", "y/a") for end in ("wav",)}
    for name in ("x/a", "y/a"):
        files |= {f"{name}.json": timed.whisper(), f"{name}.rttm": timed.rttm("a", turns)}
    corpus = Corpus(folder_of(tmp_path, files))
    assert list(map(timed.untagged, corpus.speakers)) == [
        n and f"{at}/a/SPEAKER_0{n}" for at in "xy" for n in ("0", "1", "")
    ]
    assert corpus.windows(30).speakers == [""] * 4
    sides = [side.windows(4, at="grid") for side in corpus.split(3)]
    assert sides[0].speaker_map == sides[1].speaker_map
    assert [side.speakers[-1] for side in sides] == ["MEE009"] * 2


def test_cues_past_the_end(tmp_path):
    cues = [*CUES[:2], (8, 8, "No length"), (30, 40, "Cut"), (50, 60, "Late")]
    with pytest.warns(FastioWarning, match="left out 2 cues .* 'a' at 8.000 s"):
        corpus = Corpus(folder_of(tmp_path, {"a.wav": None, "a.srt": timed.srt(cues)}))
    assert (spans(corpus), corpus.filtered_rows) == ([*CUES[:2], (30, SECONDS, "Cut")], 2)
    assert spans(corpus.windows(40)) == [(1, SECONDS, "One two. Three, four! Cut")]


def test_yodas_v3(tmp_path):
    (folder := tmp_path / "data/en/audio").mkdir(parents=True)
    about = {"title": "A talk", "description": "long " * 99, "duration": 36_000}
    members = {"x_1.json": timed.yodas(**about), "x_1.wav": encoded(SECONDS)}
    write_tar(
        folder / "0000.tar",
        members | {"y.json": timed.yodas(None, **about), "y.wav": encoded(SECONDS)},
    )
    with pytest.warns(FastioWarning, match="1 of 2 rows have no transcript"):
        corpus = Corpus(tmp_path)
    assert corpus.ids == ["x_1@1.000", "x_1@4.000", "x_1@20.000", "y"]
    assert (corpus.languages, corpus.extra_columns) == (["en"] * 4, ("title",))
    with pytest.warns(FastioWarning, match="left out 1 recordings that have no text, such as 'y'"):
        windows = corpus.windows(30)
    assert (windows.texts, windows.filtered_rows) == (["One two. Three, four!", "Five six"], 1)
    assert windows[0]["title"] == "A talk"
    assert corpus.windows(30, at="grid").ids == ["x_1@0.000", "x_1@30.000", "y@0.000", "y@30.000"]


def test_tracks_follow_their_rows(tmp_path):
    first = Corpus(folder_of(tmp_path / "x", {"a.wav": None, "a.json": timed.whisper()}))
    second = Corpus(folder_of(tmp_path / "y", {"b.wav": None, "b.srt": timed.srt(OTHERS)}))
    plain = Corpus(folder_of(tmp_path / "z", {"c.wav": None, "c.txt": "Plain"}, 1))
    corpus = pickle.loads(pickle.dumps(plain + second + first[::-1] + second[1:]))
    corpus = corpus.filter(lambda row: row.text != "Five six").with_column("n", range(6))
    said = [[label for _, _, label in row.intervals("cues")] for row in corpus]
    assert said == [[], *([text] for text in corpus.texts[1:])]
    assert len(corpus.table.tracks.sets) == 2
    [joined] = (second[:0] + first[:2]).joined(30, gap_seconds=1)
    assert joined.intervals("words")[1:3] == [(1.25, 2.5, "two."), (3.5, 4.5, "Three,")]


def test_recordings_of_one_name_in_two_corpora_share_no_anonymous_speaker(tmp_path):
    corpora = [
        Corpus(
            folder_of(
                tmp_path / f"{end}",
                {"1.wav": None, "1.rttm": timed.rttm("1", [(0, end, "spk0")])},
                2,
            )
        )
        for end in (1, 2)
    ]
    assert (corpora[0] + corpora[1]).rows([0, 1]).speaker_numbers in ([0, 1], [1, 0])


def test_a_short_clips_json_keeps_its_text_and_fields(tmp_path):
    content = timed.whisper(CUES[:1], text="one two", note="long " * 99)
    corpus = Corpus(write_tar(tmp_path / "s.tar", {"a.wav": encoded(5), "a.json": content}))
    assert (corpus.texts, corpus[0]["note"], corpus.tracks) == (
        ["one two"],
        "long " * 99,
        ("cues", "words"),
    )


def test_a_held_out_list_may_have_timed_files_of_its_own(tmp_path):
    folder_of(tmp_path, {"a.wav": None, "b.wav": None, "subs/b.srt": timed.srt()}, 1)
    write_lines(tmp_path / "train.jsonl", [{"path": "a.wav", "text": "x", "speaker": "zoe"}])
    write_lines(tmp_path / "dev.jsonl", [{"path": "b.wav", "text": "x", "speaker": "ann"}])
    corpus = Corpus(tmp_path / "dev.jsonl", timed=tmp_path / "subs")
    assert (corpus.tracks, corpus.speaker_map) == (("cues",), {"zoe": 0, "ann": 1})


@pytest.mark.parametrize("length", ["end", "duration"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_bare_list_of_segments(tmp_path, length, is_packed):
    cues = [{"text": t, "start": a, length: b - a * (length != "end")} for a, b, t in CUES]
    files = {"a.json": json.dumps(cues), "a.wav": encoded(SECONDS)}
    source = write_tar(tmp_path / "s.tar", files) if is_packed else folder_of(tmp_path, files)
    assert spans(Corpus(source)) == CUES


def test_a_list_of_segments_is_refused_for_bad_times_unless_it_is_a_manifest(tmp_path):
    cue = {"start": "1.5", "end": "3", "text": "One"}
    with pytest.raises(CorpusError, match=r"'start' is '1\.5', not a time"):
        Corpus(folder_of(tmp_path, {"a.wav": None, "a.json": json.dumps([cue])}))
    manifest = write(tmp_path / "a.json", json.dumps([cue | {"path": "a.wav"}]))
    assert spans(Corpus(manifest)) == [(1.5, 3, "One")]


@pytest.mark.parametrize("has_segments", [False, True])
def test_the_words_that_openais_api_lists_apart(tmp_path, has_segments):
    words = [{"word": word.strip(".,!"), "start": a, "end": b} for a, b, word in WORDS]
    segments = [{"start": a, "end": b, "text": f" {text}"} for a, b, text in CUES]
    answer = {"task": "transcribe", "text": " ".join(text for _, _, text in CUES), "words": words}
    answer["segments"] = segments if has_segments else None
    corpus = Corpus(folder_of(tmp_path, {"a.wav": None, "a.json": json.dumps(answer)}))
    assert spans(corpus.windows(1.5)) == WORDS


@pytest.mark.parametrize("named", ["recordings", "segments", "whole recordings"])
def test_the_ctm_and_rttm_of_a_kaldi_folder(tmp_path, named):
    folder_of(tmp_path, {"a.wav": None, "b.wav": None})
    lists = {"wav.scp": f"r0 {tmp_path}/b.wav\nr1 {tmp_path}/a.wav\n", "ctm": timed.ctm("r1")}
    lists["rttm"] = timed.rttm("r1", [(0, 10, "ann"), (15, 35, "bob")])
    if named != "whole recordings":
        lists["segments"] = "u0 r0 0 1\nu1 r1 1 7\nu2 r1 20 33\n"
    if named == "segments":
        lists["ctm"] = timed.ctm("u2", [(a - 20, b - 20, w) for a, b, w in WORDS[4:]])
        lists["ctm"] += timed.ctm("u1", [(a - 1, b - 1, w) for a, b, w in WORDS[:4]])
    corpus = Corpus(folder_of(tmp_path / "data", lists))
    assert timed.track(corpus, "words", 1) == WORDS and not corpus[0].intervals("words")
    assert timed.track(corpus, "speakers", 1) == [(0, 10, "ann"), (15, 35, "bob")]
    assert not Corpus(tmp_path / "data", timed=False).tracks


@pytest.mark.parametrize("place", ["folder", "manifest", "shard"])
@pytest.mark.parametrize(
    ("audio", "name"),
    [
        ("caf\u00e9.wav", "cafe\u0301.srt"),
        ("cafe\u0301.wav", "caf\u00e9.en.srt"),
        ("cafe\u0301.wav", "caf\u00e9.json"),
        ("\u304b\u3099.wav", "\u304b\u3099.json"),
        ("a.wav", "a.en.sdh.srt"),
        ("a.wav", "a.en-GB.default.CC.srt"),
    ],
)
def test_names_as_macos_and_media_players_write_them(tmp_path, place, audio, name):
    content = timed.whisper() if name.endswith("json") else timed.srt()
    files = {audio: encoded(SECONDS), name: content}
    source = folder_of(tmp_path / "set", files)
    if place == "manifest":
        source = write_lines(tmp_path / "m.jsonl", [{"path": f"set/{audio}", "text": TEXT}])
    elif place == "shard":
        source = write_tar(tmp_path / "s.tar", files)
    assert track(Corpus(source), "cues") == CUES


def test_names_that_differ_only_in_their_accents_encoding_keep_their_own_files(tmp_path):
    files = {"\u00e9.wav": None, "\u00e9.srt": timed.srt([(0, 1, "One")])}
    files |= {"e\u0301.wav": None, "e\u0301.srt": timed.srt([(0, 1, "Two")])}
    if len(list(folder_of(tmp_path, files, 1).iterdir())) == len(files):  # Not on macOS.
        assert sorted(Corpus(tmp_path).texts) == ["One", "Two"]


def test_a_shards_timed_members_may_lie_apart(tmp_path):
    members = {"wavs/a.wav": encoded(SECONDS), "wavs/b.wav": encoded(SECONDS)}
    members |= {"subs/a.srt": timed.srt(), "wavs/b.srt": timed.srt(OTHERS)}
    members["all.ctm"] = timed.ctm("a") + timed.ctm("b", OTHERS)
    corpus = Corpus(write_tar(tmp_path / "s.tar", members))
    assert spans(corpus) == CUES + OTHERS
    assert (track(corpus, "words"), track(corpus, "words", 3)) == (WORDS, OTHERS)
    members |= {"old/b.srt": timed.srt(), "subs/c.srt": timed.srt(), "meta/a.json": "{}"}
    with pytest.warns(FastioWarning, match="3 members that belong to no clip"):
        assert spans(Corpus(write_tar(tmp_path / "t.tar", members))) == CUES + OTHERS
    members = {"ann/1.wav": encoded(1), "bob/1.wav": encoded(1), "subs/1.srt": timed.srt()}
    with pytest.raises(CorpusError, match=r"1\.srt may be of a clip in .*ann or in .*bob"):
        Corpus(write_tar(tmp_path / "u.tar", members))


@pytest.mark.parametrize("span", [{"duration": SECONDS}, {"offset": 29, "duration": 4}])
def test_the_json_of_a_manifests_long_recording_is_always_read(tmp_path, span):
    files = {f"{n}.wav": None for n in range(40)} | {f"{n}.json": "{}" for n in range(40)}
    folder_of(tmp_path / "audio", files, 0.01)
    folder_of(tmp_path / "audio", {"22.wav": None, "22.json": timed.whisper()})
    rows = [{"path": f"audio/{n}.wav", "duration": 0.01} for n in range(40)]
    rows[22] |= span
    assert track(Corpus(write_lines(tmp_path / "m.jsonl", rows)), "cues", 22) == CUES

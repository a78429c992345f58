import gc
import pickle
import shutil
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastio import Corpus
from fastio.audio.source import AudioSource
from fastio.errors import CorpusError, FastioWarning, SettingError
from tests.corpus.helpers import without_audio, write, write_clip, write_lines

SPEAKERS = ["zoe", "al", "mo"]


@pytest.fixture
def records(tmp_path):
    return [
        {
            "path": write_clip(tmp_path / f"{n}.wav", 0.25 * (n + 1)),
            "text": f"téxt {n}",
            "speaker": SPEAKERS[n % 3],
            "score": n / 2,
        }
        for n in range(9)
    ]


@pytest.fixture
def corpus(records):
    return Corpus.from_records(records)


def test_fields(corpus, tmp_path):
    row = corpus[-8]
    assert (row.id, row.path, row.offset, row.duration) == ("1", str(tmp_path / "1.wav"), None, 0.5)
    assert (row.text, row.speaker, row.language, row["score"]) == ("téxt 1", "al", None, 0.5)
    assert corpus.speakers == SPEAKERS * 3
    assert corpus.languages is None
    assert corpus[2:6:2].ids == ["2", "4"]
    for outside in (9, -10):
        with pytest.raises(IndexError, match=str(outside)):
            corpus[outside]
        with pytest.raises(IndexError):
            corpus.select([outside])


def test_only_a_row_with_an_offset_is_cropped(tmp_path):
    path = str(write_clip(tmp_path / "a.wav", 2))
    corpus = Corpus.from_records(
        [
            {"path": path, "duration": 1.0},
            {"path": path, "duration": 1.0, "offset": 0, "channel": 1, "language": "de"},
            {"path": path, "offset": 0.5},
        ]
    )
    assert corpus.durations.tolist() == [1.0, 1.0, 1.5]
    rows = corpus.rows([0, 1, 2])
    spans = [(0.0, -1.0, -1), (0.0, 1.0, 1), (0.5, -1.0, -1)]
    assert [part[:4] for [part] in rows.parts] == [(AudioSource(path), *span) for span in spans]
    assert rows.texts == [""] * 3
    assert (rows.speaker_numbers, rows.language_numbers) == (None, [-1, 0, -1])


def test_rows_never_gives_up_the_gil(corpus):
    ran, wake = [], threading.Event()
    waiter = threading.Thread(target=lambda: (wake.wait(), ran.append(True)))
    indices, interval = list(range(9)) * 200, sys.getswitchinterval()
    gc.collect()  # Other tests' garbage may close files.
    sys.setswitchinterval(1000)  # First, or the thread might already wait with the short one.
    waiter.start()
    try:
        wake.set()
        for _ in range(30):
            corpus.rows(indices)
        assert not ran
    finally:
        sys.setswitchinterval(interval)
        waiter.join()


def test_filter_counts_and_keeps_speaker_numbers(corpus):
    assert corpus.speaker_map == {"al": 0, "mo": 1, "zoe": 2}
    kept = corpus.filter(lambda row: row.speaker != "al")
    kept = kept.filter(kept.durations > 1)
    assert (kept.ids, kept.filtered_rows, corpus.filtered_rows) == (["5", "6", "8"], 6, 0)
    assert kept.rows([0, 1]).speaker_numbers == [1, 2]
    assert kept.extra_values("score", [2]) == [4.0]
    assert (kept + kept).filtered_rows == 12
    nothing = corpus.filter(lambda row: False)
    assert (nothing.texts, nothing.durations.size, len(nothing + corpus)) == ([], 0, 9)


def test_masks_and_indices_are_not_taken_for_each_other(corpus):
    with pytest.raises(SettingError, match="9 booleans"):
        corpus.filter([0, 1] * 4 + [1])
    with pytest.raises(SettingError, match="row numbers"):
        corpus.select([True] * 9)


def test_split_is_a_partition_that_ignores_row_order(corpus):
    rest, held = corpus.split(1 / 3)
    assert (len(held), sorted(rest.ids + held.ids)) == (3, corpus.ids)
    assert (rest.ids, held.speaker_map) == (sorted(rest.ids), corpus.speaker_map)
    assert corpus[::-1].split(3)[1].ids == held.ids[::-1]
    assert corpus.split(3, seed=1)[1].ids != held.ids
    for wrong in (0, 9, 1.5, -1, float("nan")):
        with pytest.raises(SettingError, match="hold out"):
            corpus.split(wrong)


def test_adding_joins_unlike_corpora(corpus, tmp_path):
    write_clip(tmp_path / "other/x.wav")
    row = {
        "audio_filepath": "x.wav",
        "offset": 0.125,
        "speaker": "bo",
        "lang": "fr",
        "text": "x",
        "mood": "calm",
    }
    other = Corpus(write_lines(tmp_path / "other/m.json", [row]))
    both = corpus + other
    assert list(both) == [*corpus, *other]
    assert both.speaker_map == {"al": 0, "bo": 1, "mo": 2, "zoe": 3}
    assert both.extra_values("mood", [0, 9]) == [None, "calm"]
    assert both.durations[8:].tolist() == [2.25, 0.125]


def test_the_callers_numbers_never_change(records, corpus):
    numbers = {"zoe": 0, "al": 7, "mo": 3, "absent": 1}
    mine = Corpus.from_records(records, speaker_map=numbers)
    assert (corpus + mine).rows([0, 1, 11]).speaker_numbers == [0, 7, 3]
    with pytest.raises(SettingError, match="'al' is number 7"):
        mine + Corpus.from_records(records, speaker_map=numbers | {"al": 8})
    with pytest.raises(SettingError, match="'mo'"):
        Corpus.from_records(records, speaker_map={"zoe": 0, "al": 1})
    with pytest.raises(SettingError, match="names no languages"):
        Corpus.from_records(records, language_map={"en": 0})


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickling(corpus, protocol):
    corpus = corpus + corpus
    assert pickle.loads(pickle.dumps(corpus, protocol)).rows([17, 0]) == corpus.rows([17, 0])


def test_fingerprint_survives_a_move_but_no_edit(tmp_path):
    write_clip(tmp_path / "here/a.wav")
    row = {"audio_filepath": "a.wav", "offset": 0, "duration": 0.2, "text": "a"}
    before = Corpus(write_lines(tmp_path / "here/m.json", [row])).fingerprint()
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert Corpus(tmp_path / "there").fingerprint() == before
    for edit in ({"text": "b"}, {"duration": 0.1}, {"offset": None}, {"id": "b"}, {"channel": 0}):
        assert Corpus(write_lines(tmp_path / "there/m.json", [row | edit])).fingerprint() != before


def test_ids_grow_only_where_stems_repeat():
    paths = ["/d/x/1.wav", "/d/y/1.wav", "/d/x/2.b.wav", "/d/3.wav", "/d/3.flac", "/d/x/2.b.wav"]
    long = "a_name_of_more_than_sixteen_bytes"
    records = [{"path": path} for path in [*paths, f"/p/{long}.wav", f"/q/{long}.wav"]]
    records += [{"path": "/d/x/1.wav", "offset": 1.5}, {"path": "/e/1.wav", "id": "mine"}]
    with without_audio():
        ids = Corpus.from_records(records).ids
    assert ids == [
        *("x/1", "y/1", "2.b", "3", "3", "2.b"),
        *(f"p/{long}", f"q/{long}", "1@1.500", "mine"),
    ]


@settings(deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.from_regex(r"(/[ab]{1,2}(\.c)?){1,4}", fullmatch=True), st.integers(0, 1)),
        min_size=1,
    )
)
def test_ids_are_equal_only_for_the_same_span_of_the_same_file(spans):
    with without_audio():
        ids = Corpus.from_records({"path": f"{stem}.wav", "offset": at} for stem, at in spans).ids
    assert len(set(ids)) == len(set(spans)) == len(set(zip(ids, spans, strict=True)))


def test_extra_columns_keep_their_types(tmp_path):
    write_clip(tmp_path / "a.wav")
    np.save(tmp_path / "a.npy", mel := np.arange(6, dtype=np.float16).reshape(2, 3))
    table = "path;text;code;score;votes;size;mel\na.wav;x;007;0,5;3;1,234;a.npy\n"
    table += "a.wav;y;12;;4;5;gone.npy"
    corpus = Corpus(write(tmp_path / "m.csv", table))
    assert corpus.extra_values("code", [0, 1]) == ["007", "12"]
    assert corpus.extra_values("score", [0, 1]) == [0.5, None]
    assert corpus.extra_values("size", [0]) == ["1,234"]  # A thousand, or one and a bit?
    assert repr(corpus[1]["votes"]) == "4"
    np.testing.assert_array_equal(corpus[0]["mel"], mel, strict=True)
    with pytest.raises(CorpusError, match=r"gone\.npy"):
        corpus[1]["mel"]
    with pytest.raises(SettingError, match="'code', 'score', 'votes', 'size', 'mel'"):
        corpus.extra_values("pitch", [0])

    added = corpus.with_column("vector", [[0.5, 1], mel])
    np.testing.assert_array_equal(added[0]["vector"], np.float32([0.5, 1]), strict=True)
    np.testing.assert_array_equal(added[1]["vector"], mel, strict=True)


def test_arrays_are_never_unpickled_or_allocated_on_trust(corpus, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with open(tmp_path / "huge.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
        np.lib.format.write_array_header_1_0(file, header)
    corpus = corpus[:2].with_column("a", [tmp_path / "objects.npy", tmp_path / "huge.npy"])
    for row, name in enumerate(["objects.npy", "huge.npy"]):
        with pytest.raises(CorpusError, match=name):
            corpus[row]["a"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "no path"}, "record 1: 'path' names no audio"),
        ({"path": "a\0.wav"}, "record 1: 'path'.*no file"),
        ({"path": "a.wav", "text": ["a"]}, "record 1: 'text'.*must be text"),
        ({"path": "a.wav", "text": "\ud800"}, "record 1: 'text'.*Unicode"),
        ({"path": "a.wav", "duration": -1}, "record 1: 'duration' is -1"),
        ({"path": "a.wav", "offset": 10**400}, "record 1: 'offset'"),
        ({"path": "a.wav", "offset": 2, "end": 1}, "record 1: 'end'.*not after"),
        ({"path": "a.wav", "offset": 2, "end": 3, "duration": 9}, "record 1: 'end'.*start plus"),
        ({"path": "a.wav", "channel": 0.5}, "record 1: 'channel'"),
        ("a.wav", "record 1 must be a dict"),
    ],
)
def test_bad_records(row, message):
    with pytest.raises(CorpusError, match=message):
        Corpus.from_records([{"path": "b.wav"}, row])


@pytest.mark.parametrize(
    "options", [{"format": "mp3"}, {"columns": {"words": "x"}}, {"encoding": "hex"}]
)
def test_bad_settings(tmp_path, options):
    with pytest.raises(SettingError, match=next(iter(options))):
        Corpus(tmp_path, **options)


def test_warnings_point_at_the_caller(records):
    del records[0]["text"]
    with pytest.warns(FastioWarning, match="1 of 9 rows have no transcript") as caught:
        Corpus.from_records(records)
    assert caught[0].filename == __file__


def test_no_python_object_is_kept_per_row(tmp_path):
    rows = [{"path": f"{n}.wav", "text": "x", "speaker": n % 5, "n": n} for n in range(20_000)]
    write_clip(tmp_path / "0.wav")
    path = write_lines(tmp_path / "m.json", rows)
    Corpus(path)  # Imports what it needs.
    tracemalloc.start()
    corpus = Corpus(path)
    blocks = len(tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    assert blocks < len(corpus) / 10


def test_a_manifest_opens_without_torch_or_pandas(tmp_path):
    write_clip(tmp_path / "a.wav")
    path = write_lines(
        tmp_path / "m.json", [{"audio_filepath": "a.wav", "text": "a", "speaker": 1}]
    )
    code = "import sys, fastio; fastio.Corpus(sys.argv[1])[:1].durations; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert "fastio.corpus" in modules
    assert not {"torch", "pandas"} & set(modules)


def test_a_file_list_with_speakers_opens_without_pyarrow(tmp_path):
    write_clip(tmp_path / "a.wav")
    (tmp_path / "list.txt").write_text("a.wav|7|Some words.\n")
    code = "import sys, fastio; print(fastio.Corpus(sys.argv[1])[0].speaker, *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "list.txt"], text=True)
    speaker, *modules = output.split()
    assert speaker == "7"
    assert "pyarrow" not in modules


def test_an_id_is_the_name_without_its_last_suffix():
    names = {"a.b/c": "c", "/d.e.wav": "d.e", "x/.f": ".f", "é/語.wav": "語", "g.": "g", "h": "h"}
    with pytest.warns(FastioWarning, match="the audio is not at"):
        corpus = Corpus.from_records([{"path": path, "text": "a"} for path in names])
    assert corpus.rows(range(len(names))).ids == corpus.ids == list(names.values())

"""Opening a folder gives all its rows, of one split, or says what stands in the way."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastio import Corpus
from fastio.errors import CorpusError, FastioWarning, SettingError
from tests.corpus.folder_helpers import summary
from tests.corpus.helpers import encoded, heard, samples, write, write_clip, write_lines, write_tar

pytestmark = pytest.mark.usefixtures("cache")


def tree(root, files):
    """A list of names, of which `NAME=CONTENT` is a text file, and any other a clip."""
    for entry in files:
        name, is_text, content = entry.partition("=")
        write(root / name, content if is_text else encoded(0.6))
    return root


def test_plain_folder(tmp_path):
    for name in ("b/1.WAV", "a/1.wav", "._junk.wav", os.fsdecode(b"caf\xe9.wav")):
        write_clip(tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    write(tmp_path / "a/1.lab", "first\r\n")
    write(tmp_path / "settings.json", '{"audio": {"rate": 1}, "path": "/runs"}')
    with pytest.warns(FastioWarning, match="2 of 3 rows have no transcript"):
        corpus = Corpus(tmp_path)
    assert summary(corpus) == [("caf\udce9", "", None), ("a/1", "first", None), ("b/1", "", None)]


def test_several_manifests_need_a_choice(tmp_path):
    write_clip(tmp_path / "a.wav")
    paths = [write(tmp_path / f"part{n}.csv", f"path,text\na.wav,{n}\n") for n in (9, 10)]
    with pytest.raises(CorpusError, match=r"'part9\.csv', 'part10\.csv'"):
        Corpus(tmp_path)
    for source in (paths, tmp_path / "part*.csv", tmp_path / "part{9..10}.csv"):
        assert Corpus(source).texts == ["9", "10"]
    with pytest.raises(CorpusError, match=r"part11\.csv does not exist"):
        Corpus(tmp_path / "part_OP_9..11_CL_.csv")


@pytest.mark.parametrize(
    "files",
    [
        ["SI1.WAV", "SI1.TXT=One two.", "SI2.wav", "SI2.Lab=Three."],
        ["a.wav", "a.wav.txt=One two.", "b.flac", "b.flac.lab=Three."],
        ["a.wav", "a.txt=One two.", "a.lab=w ah n", "a.json={}", "a.b.wav", "a.b.txt=Three."],
        ["a.wav", "a.txt=0 4800 One two.\n", "b.wav", "b.txt=0 4700 Three.\n"],
        ["a.wav", "a.txt=0.000000\t0.600000\tOne two.", "b/b.wav", "b/b.txt=Three."],
        ["wavs/a.wav", "wavs/b.wav", "txt/a.txt=One two.", "txt/b.txt=Three."],
        ["a.WAV.wav", "a.TXT=One two.", "b.sph.flac", "b.txt=Three.", "metadata.json={}"],
        ["audio/a/1.wav", "audio/b/1.wav", "text/a/1.txt=One two.", "text/b/1.txt=Three."],
        ["a/wavs/1.wav", "b/wavs/1.wav", "a/txts/1.txt=One two.", "b/txts/1.txt=Three."],
        ["a.mp3", 'a.json={"text": "One two."}', "b.mp3", 'b.json={"text": "Three."}'],
    ],
)
def test_sidecars(tmp_path, files):
    corpus = Corpus(tree(tmp_path, files))
    assert sorted(corpus.texts) == ["One two.", "Three."]
    assert corpus.texts[0] == ("Three." if "a.b.wav" in files else "One two.")
    assert (corpus.durations.tolist(), corpus[0].offset) == ([0.6, 0.6], None)


def test_numbers_in_a_sidecar(tmp_path):
    tree(tmp_path, ["a.wav", "a.txt=0 2400 First.", "b.wav", "b.txt=1600 4000 Second."])
    corpus = Corpus(tmp_path)
    assert corpus.texts == ["First.", "Second."]
    np.testing.assert_array_equal(heard(corpus, 0), samples(0.6)[:2400])
    np.testing.assert_array_equal(heard(corpus, 1), samples(0.6)[1600:4000])
    for texts in (["1914 1918 were the years.", "Words."], ["0 1 2 3", "0 800 123 456"]):
        assert Corpus(tree(tmp_path, [f"a.txt={texts[0]}", f"b.txt={texts[1]}"])).texts == texts
    tree(tmp_path, ["a.txt=0.0 0.2 one\n0.2 0.5 two", "b.txt=0.0 0.5 three"])
    with pytest.raises(CorpusError, match=r"a\.txt, line 2: this is a list of timed labels"):
        Corpus(tmp_path)


def test_a_table_that_was_not_understood_is_not_passed_over(tmp_path):
    tree(tmp_path, ["audio/1/x.flac", "notes.csv=take,says\n1,some words\n"])
    with pytest.raises(CorpusError, match=r"notes\.csv.*columns=\{'text': None\}"):
        Corpus(tmp_path)
    assert Corpus(tmp_path, columns={"text": None}).ids == ["x"]


ANN = ["ann/metadata.csv=a1|By Ann.", "ann/wavs/a1.wav"]
TOP = ["metadata.csv=a1|By Ann.", "wavs/a1.wav"]


@pytest.mark.parametrize(
    ("files", "left_out"),
    [
        ([*ANN, "bob/b1.wav", "bob/b1.txt=By Bob."], "bob/b1.wav"),
        ([*ANN, "bob/a1.wav", "bob/a1.txt=By Bob."], "bob/a1.wav"),
        ([*ANN, "b1.wav"], "b1.wav"),
        ([*TOP, "wavs/b1.wav", "wavs/b1.txt=By Bob."], "wavs/b1.wav"),
        ([*TOP, "more/metadata.csv=b1|By Bob.", "more/wavs/b1.wav"], "more/metadata.csv"),
        ([*TOP, "more/metadata.csv=a1|By Bob.", "more/wavs/a1.wav"], "more/wavs/a1.wav"),
        ([*TOP, "extra.csv=b1|By Bob.", "wavs/b1.wav"], "extra.csv"),
        ([*TOP, "extra.csv=/elsewhere/b1.wav|By Bob."], "extra.csv"),
        (["s/1/2/1-2.trans.txt=1-2-0000 A", "s/1/2/1-2-0000.flac", "s/3/4/x.flac"], "s/3/4/x.flac"),
        (["wav.scp=u1 a.wav", "a.wav", "more/b.wav"], "more/b.wav"),
    ],
)
def test_a_folder_is_refused_if_rows_would_be_left_out(tmp_path, files, left_out):
    with pytest.raises(CorpusError, match=f"would leave out .*'{left_out}'"):
        Corpus(tree(tmp_path, files))


@pytest.mark.parametrize("name", ["more.tar", "deep/more.tar.gz", "more.parquet"])
def test_a_shard_beside_a_manifest_is_not_left_out(tmp_path, name):
    path = write(tree(tmp_path, TOP) / name, "")
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"audio": [encoded(0.25)], "text": ["By Bob."]}), path)
    else:
        write_tar(path, {"b1.wav": encoded(0.25)}, "w:gz" if path.suffix == ".gz" else "w")
    with pytest.raises(CorpusError, match=f"would leave out .*'{name}'"):
        Corpus(tmp_path)


def test_what_adds_no_row_is_no_obstacle(tmp_path):
    tree(tmp_path, [*TOP, "mp3/a1.mp3", "old/list.txt=wavs/a1.wav|By Anne.", "README.txt=Hello."])
    write_tar(tmp_path / "download.tar.gz", {"wavs/a1.wav": encoded(0.6)}, "w:gz")
    write(tmp_path / "scores.csv", "clip,mos\na1.wav,4.5\n")
    write_tar(tmp_path / "model.tar", {"weights.pt": b""})
    pq.write_table(pa.table({"step": [1]}), tmp_path / "losses.parquet")
    (tmp_path / "link").symlink_to(tmp_path)
    assert Corpus(tmp_path).texts == Corpus(tmp_path / "link").texts == ["By Ann."]


@pytest.mark.parametrize(
    ("files", "text"),
    [
        (['m.jsonl={"path": "a.wav", "text": "A", "ref": "r/r.wav"}', "a.wav", "r/r.wav"], "A"),
        (["wav.scp=u1 sox 'raw/a.flac' -t wav - |", "text=u1 A", "raw/a.flac"], "A"),
        (['wav.scp=u1 "a b.wav"', "text=u1 A", "a b.wav"], "A"),
        (["1/2/1-2.trans.txt=1-2-0000 A", "1/2/1-2-0000.flac", "all.csv=path\n1-2-0000.wav"], "A"),
        (["wavs/a1.wav", "txts/a1.txt=Play a1.wav, Ann"], "Play a1.wav, Ann"),
    ],
)
def test_audio_that_is_accounted_for_in_other_ways(tmp_path, files, text):
    assert Corpus(tree(tmp_path, files), allow_commands=True).texts == [text]


def test_clips_that_the_manifest_passes_over_are_counted(tmp_path):
    with pytest.warns(FastioWarning, match=r"left out 1 audio files.*'wavs/bad take\.wav'"):
        assert Corpus(tree(tmp_path, [*TOP, "wavs/bad take.wav"])).texts == ["By Ann."]


def test_manifests_are_found_at_any_depth_and_in_any_number(tmp_path):
    deep = "1/2/3/4/5/6/7/8"
    tree(tmp_path, [*ANN, f"{deep}/metadata.csv=b1|By Bob.", f"{deep}/wavs/b1.wav"])
    assert Corpus(tmp_path).texts == ["By Bob.", "By Ann."]
    for n in range(70):
        tree(tmp_path / "many", [f"{n}.wav", f"part-{n:03}.csv=path,text\n{n}.wav,{n}"])
    assert Corpus(tmp_path / "many").texts == list(map(str, range(70)))


def test_manifests_of_the_same_audio_are_not_joined(tmp_path):
    clip = write_clip(tmp_path / "a.wav")
    tree(tmp_path / "data", [f"all/wav.scp=u1 {clip}", f"shortest/wav.scp=u1 {clip}"])
    with pytest.raises(CorpusError, match="list the same audio"):
        Corpus(tmp_path / "data")


@pytest.mark.parametrize(
    "names",
    [
        ("train", "test"),
        ("TRAIN", "TEST"),
        ("training_set", "ValSet"),
        ("dev-clean", "dev-other"),
        ("all", "eval"),
    ],
)
@pytest.mark.parametrize(
    "files",
    [
        ["corpus/{}/metadata.csv=a1|Words.", "corpus/{}/wavs/a1.wav"],
        ["corpus/{}/a.wav", "corpus/{}/a.txt=Words."],
        ["corpus/{}/1/2/1-2.trans.txt=1-2-0000 Words.", "corpus/{}/1/2/1-2-0000.flac"],
    ],
)
def test_splits_are_joined_only_by_a_list(tmp_path, names, files):
    for name in names:
        tree(tmp_path, [file.format(name) for file in files])
    for folder in (tmp_path, tmp_path / "corpus"):
        with pytest.raises(CorpusError, match=f"several splits.*{names[1]}"):
            Corpus(folder)
    assert Corpus([tmp_path / "corpus" / name for name in names]).texts == ["Words."] * 2


@pytest.mark.parametrize(
    "files",
    [
        [*TOP, "metadata_train.csv=a1|By Ann.", "metadata_val.csv=a1|By Ann."],
        [*TOP, "filelists/test.txt=wavs/a1.wav|By Ann."],
        ["metadata.csv=file_name\ntrain/a.wav\ntest/b.wav", "train/a.wav", "test/b.wav"],
        ["metadata.csv=file_name,split\na.wav,train\nb.wav,test", "a.wav", "b.wav"],
        ["data/train-00000.parquet=", "data/test-00000.parquet="],
        ["train-000.tar=", "validation-000.tar="],
    ],
)
def test_splits_that_share_a_folder(tmp_path, files):
    with pytest.raises(CorpusError, match="splits"):
        Corpus(tree(tmp_path, files))


@pytest.mark.parametrize(
    "names", ["train held-out", "train HoldOut", "train validate", "my_train_clips my_test_clips"]
)
def test_other_names_of_splits(tmp_path, names):
    for name in names.split():
        tree(tmp_path / name, ["a.wav", "a.txt=Words."])
    with pytest.raises(CorpusError, match="several splits"):
        Corpus(tmp_path)


def test_training_sets_and_languages_are_no_splits(tmp_path):
    for name in ("train-clean-100", "en/train", "fr/train", "the_test_of_time"):
        tree(tmp_path / name, ["a.wav", "a.txt=Words."])
    assert len(Corpus(tmp_path)) == 4


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.parquet"])
def test_a_subset_is_chosen_by_its_column(tmp_path, name):
    splits = ["train", "Test", "dev", "train"]
    rows = [{"path": f"{n}.wav", "text": str(n), "split": s} for n, s in enumerate(splits)]
    tree(tmp_path, [row["path"] for row in rows])
    path = write_lines(tmp_path / name, rows)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    assert Corpus(tmp_path, subset="train").texts == ["0", "3"]
    assert Corpus(path, subset=["dev", "test"]).texts == ["1", "2"]
    with pytest.raises(CorpusError, match="choose one with split='train'"):
        Corpus(path)
    with pytest.raises(SettingError, match="no row is in the subset 'val'"):
        Corpus(path, subset=["train", "val"])
    with pytest.raises(SettingError, match="needs a column 'split'"):
        Corpus(tmp_path, format="folder", subset="train", columns={"text": None})

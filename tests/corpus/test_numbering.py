"""Speakers and languages have the numbers that a checkpoint expects, in every list."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastio import Corpus
from fastio.corpus.discover import held_out as pairing
from fastio.errors import CorpusError
from tests.corpus.helpers import encoded, without_audio, write, write_clip, write_tar

LINES = {
    "list": lambda clip, name: f"{clip}|{name}|Some words here.",
    "csv": lambda clip, name: f"{clip},{name},Some words here.",
    "json": lambda clip, name: json.dumps({"path": str(clip), "speaker": name, "text": "A."}),
}


@pytest.fixture
def listed(tmp_path):
    clip = write_clip(tmp_path / "a.wav")

    def listed(name, speakers, kind="list"):
        header = ["path,speaker_id,text"] * (kind == "csv")
        return write(tmp_path / name, "\n".join(header + [LINES[kind](clip, s) for s in speakers]))

    return listed


def numbers(corpus):
    return corpus.rows(range(len(corpus))).speaker_numbers


@pytest.mark.parametrize("kind", LINES)
def test_a_number_is_kept(listed, kind):
    first, second = (
        Corpus(listed(name, ids, kind)) for name, ids in [("a", [88, 9]), ("b", [3, 88])]
    )
    assert numbers(first) + numbers(second) == numbers(first + second) == [88, 9, 3, 88]
    assert numbers(Corpus(listed("a", [88, 9], kind), speaker_map={"88": 0, "9": 1})) == [0, 1]


def test_a_stray_name_moves_no_number(listed):
    assert numbers(Corpus(listed("a", [88, "unknown", 9], "csv"))) == [88, 89, 9]


def test_the_vits_lists(data):
    for path in data.glob("text/vits/vctk*"):
        with without_audio():
            corpus = Corpus(path)
        assert numbers(corpus) == [
            int(line.split("|")[1]) for line in path.read_text().splitlines()
        ]


def test_piper_numbers_in_order_of_appearance(listed):
    corpus = Corpus(listed("metadata.csv", ["zoe", "al", "zoe", "mo"]), format="piper")
    assert corpus.speaker_map == {"zoe": 0, "al": 1, "mo": 2}
    rest, held_out = corpus.split(1)
    assert (rest + held_out).speaker_map == corpus.speaker_map
    assert numbers(Corpus(listed("metadata_val.csv", ["mo", "al"]), format="piper")) == [2, 1]


@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train.txt", "val.txt"),
        ("vctk_train_filelist.txt.cleaned", "vctk_test_filelist.txt.cleaned"),
        ("training.txt", "validation.txt"),
        ("myTrainSet.txt", "myDevSet.txt"),
        ("train-clean-100.txt", "dev-clean.txt"),
        ("metadata.csv", "metadata_heldout.csv"),
        ("train/metadata.csv", "eval/metadata.csv"),
        ("train/train.txt", "dev/dev.txt"),
    ],
)
@pytest.mark.parametrize("kind", ["list", "json"])
def test_a_held_out_list_takes_the_training_lists_numbers(listed, training, held_out, kind):
    train = Corpus(listed(training, ["ann", "carl", "zoe"], kind))
    path = listed(held_out, ["zoe", "bob", "carl"], kind)
    assert numbers(train) == [0, 1, 2]
    # Bob was never trained on, and must not pass for somebody who was.
    assert numbers(Corpus(path)) == numbers(Corpus([path])) == [2, 3, 1]
    assert numbers(Corpus(path, speaker_map={"bob": 0, "carl": 1, "zoe": 5})) == [5, 0, 1]


def test_folders_and_languages(tmp_path):
    for split, languages in (("train", "de en fr"), ("test", "fr")):
        write_clip(tmp_path / split / "a.wav")
        rows = "".join(f"a.wav,A,{language}\n" for language in languages.split())
        write(tmp_path / split / "metadata.csv", "file_name,text,language\n" + rows)
    assert Corpus(tmp_path / "test").rows([0]).language_numbers == [2]


def test_other_files_beside_a_held_out_list(listed, tmp_path):
    write(tmp_path / "train_settings.json", '{"steps": 3}')
    listed("interval.json", ["ann"], "json")
    path = listed("val.json", ["zoe"], "json")
    assert numbers(Corpus(path)) == [0]
    write(tmp_path / "train.json", '{"path": "a.wav",}\n')
    with pytest.raises(CorpusError, match=r"(?s)numbers from .*train\.json.*speaker_map=.*line 1"):
        Corpus(path)
    assert numbers(Corpus(path, speaker_map={"zoe": 4})) == [4]


def test_a_remote_list_finds_its_training_list(tmp_path):
    for split, speakers in (("train", ["ann", "zoe"]), ("val", ["zoe"]), ("x_dev", ["zoe"])):
        write(tmp_path / f"{split}.txt", "\n".join(LINES["list"]("a.wav", s) for s in speakers))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            found = [numbers(Corpus(f"{url}/{name}.txt")) for name in ("val", "x_dev")]
        finally:
            server.shutdown()
    assert found == [[1], [0]]


def test_a_held_out_subset_takes_the_training_subsets_numbers(tmp_path):
    write_clip(tmp_path / "a.wav")
    rows = ["path,text,speaker,split", "a.wav,A,ann,train", "a.wav,B,bob,train"]
    path = write(tmp_path / "all.csv", "\n".join([*rows, "a.wav,C,bob,dev", "a.wav,D,al,test"]))
    assert numbers(Corpus(path, subset="train")) == [0, 1]
    assert numbers(Corpus(path, subset=["dev", "test"])) == [1, 2]
    write(path, "\n".join([rows[0], "a.wav,C,bob,dev"]))
    assert numbers(Corpus(path, subset="dev")) == [0]


@pytest.mark.parametrize("names", ["metadata.csv val.csv", "train_960/list.txt dev/list.txt"])
def test_a_training_list_that_is_no_twin(listed, names):
    training, held_out = names.split()
    listed(training, ["ann", "bob"])
    assert numbers(Corpus(listed(held_out, ["bob"]))) == [1]


def shard(path, speakers):
    rows = [{"text": "a", "speaker": name, "language": name[0]} for name in speakers]
    write(path, "")
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([row | {"audio": encoded(0.1)} for row in rows]), path)
        return
    members = {f"{n}.wav": encoded(0.1) for n in range(len(rows))}
    write_tar(path, members | {f"{n}.json": json.dumps(row) for n, row in enumerate(rows)})


@pytest.mark.parametrize("training", ["train-clean-100.txt", "metadata.txt"])
def test_a_remote_list_takes_the_numbers_of_a_training_list_that_is_no_twin(tmp_path, training):
    for name, speakers in {training: ["ann", "zoe"], "dev.txt": ["zoe"]}.items():
        write(tmp_path / name, "".join(f"{each}.wav|{each}|Some words.\n" for each in speakers))
        write_clip(tmp_path / f"{speakers[0]}.wav")
    assert Corpus(f"file://{tmp_path}/dev.txt").speaker_map == {"ann": 0, "zoe": 1}


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize(
    ("training", "held_out", "source"),
    [
        ("train/s-00#.tar", "dev/s-000.tar", "dev"),
        ("train/s-00#.tar", "dev/s-000.tar", "dev/s-000.tar"),
        ("train/#.parquet", "test/0.parquet", "test/*.parquet"),
        ("train-00#.tar", "dev-000.tar", "dev-{000..000}.tar"),
        ("train-#.tar", "dev.tar", "dev.tar"),
        ("train-clean-100/s-00#.tar", "dev-other/s-000.tar", "dev-other"),
        ("train_sp/#.parquet", "test/0.parquet", "test/*.parquet"),
        ("train-clean-00#.tar", "dev-other-000.tar", "dev-other-000.tar"),
        ("en_train_#.tar", "en_val_0.tar", "en_val_*.tar"),
        ("train-0000#-of-00002-ab1.parquet", "validation-00000-of-00001-f0e.parquet", "val*"),
        ("train-0000#-of-00002.parquet", "test-00000-of-00001.parquet", "test-*.parquet"),
    ],
)
def test_held_out_shards_take_their_twins_numbers(tmp_path, training, held_out, source, scheme):
    for number, speakers in enumerate([["ann", "zoe"], ["carl"]]):
        shard(tmp_path / training.replace("#", str(number)), speakers)
    if "dev-other" not in held_out and "sp/" not in training:  # A twin settles it.
        shard(tmp_path / "de_train_0.tar", ["al"])
    shard(tmp_path / held_out, ["zoe", "bob"])
    rows = Corpus(f"{scheme}{tmp_path}/{source}").rows([0, 1])
    assert rows.speaker_numbers == rows.language_numbers == [2, 3]


def test_many_training_shards_are_not_scanned_unasked(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(pairing, "_MAX_NEW_SCANS", 1)
    for name, speaker in {"train/0": "ann", "train/1": "zoe", "dev/0": "zoe"}.items():
        shard(tmp_path / f"{name}.tar", [speaker])
    with pytest.raises(CorpusError, match=r"2 shards of .*train would .* speaker_map= and lang"):
        Corpus(tmp_path / "dev")
    assert Corpus(tmp_path / "dev", columns={"speaker": None, "language": None}).speakers is None
    train = Corpus(tmp_path / "train")
    maps = {"speaker_map": train.speaker_map, "language_map": train.language_map}
    assert numbers(Corpus(tmp_path / "dev", **maps)) == numbers(Corpus(tmp_path / "dev")) == [1]


@pytest.mark.parametrize("names", ["train_a.txt train_b.txt dev.txt", "train_a/l train_b/l dev/l"])
def test_a_map_is_asked_for_where_neighbours_disagree(listed, names):
    first, second, held_out = names.split()
    listed(first, ["ann", "bob"])
    listed(second, ["bob", "cy"])
    with pytest.raises(CorpusError, match=r"'bob' depends on which of .* Pass speaker_map="):
        Corpus(listed(held_out, ["bob"]))
    assert numbers(Corpus(listed(held_out, ["bob"]), speaker_map={"bob": 7})) == [7]
    assert numbers(Corpus(listed(held_out, ["al"]))) == [3]


def test_a_held_out_split_of_records_or_a_dataset(tmp_path):
    pairs = [("ann", "training"), ("bob", "training"), ("bob", "test")]
    path = str(write_clip(tmp_path / "a.wav"))
    rows = [{"path": path, "text": "a", "speaker": name, "split": split} for name, split in pairs]
    assert numbers(Corpus.from_records(iter(rows), split="test")) == [1]
    assert numbers(Corpus(datasets.Dataset.from_list(rows), split="test")) == [1]


def test_a_web_server_cannot_list_the_training_shards(tmp_path):
    for name in ("train-000", "dev-000"):
        shard(tmp_path / f"{name}.tar", ["ann"])
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/dev-{{000..000}}.tar"
        try:
            with pytest.raises(CorpusError, match="cannot list all the shards"):
                Corpus(url)
            assert numbers(Corpus(url, speaker_map={"ann": 3}, language_map={"a": 0})) == [3]
        finally:
            server.shutdown()

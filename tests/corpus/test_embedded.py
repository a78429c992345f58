"""Audio inside tar shards, Parquet files and `datasets` objects."""

import io
import json
import pickle
import re
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastio import Corpus, Limits
from fastio.errors import CorpusError, FastioWarning, SettingError
from tests.corpus.helpers import (
    RATE,
    encoded,
    heard,
    samples,
    write,
    write_clip,
    write_lines,
    write_tar,
)

pytestmark = pytest.mark.usefixtures("cache")


def check_audio(corpus, seeds):
    assert corpus.durations.tolist() == [0.25] * len(seeds)
    for row, seed in enumerate(seeds):
        np.testing.assert_array_equal(heard(corpus, row), samples(0.25, seed))


def test_webdataset(tmp_path, monkeypatch):
    np.save(vector := io.BytesIO(), np.float32([1, 2]))
    long = "deep/" * 30 + "b.v1"
    details = {"text": "two", "speaker": "bo", "wav": "was/here.wav", "start": 9, "end": 9.25}
    first = {
        "a.txt": "ünë\n",
        "a.flac": encoded(0.25, 0, format="FLAC"),
        "a.xvector.npy": vector.getvalue(),
    }
    write_tar(tmp_path / "s-00.tar", first)
    write_tar(
        tmp_path / "s-01.tar",
        {f"{long}.wav": encoded(0.25, 1), f"{long}.json": json.dumps(details)},
    )
    corpus = Corpus(tmp_path / "s-{00..01}.tar")
    assert (corpus.ids, corpus.texts, corpus.speakers) == (["a", long], ["ünë", "two"], ["", "bo"])
    assert corpus[0]["xvector"].tolist() == [1, 2]
    check_audio(corpus, [0, 1])

    with monkeypatch.context() as patch:
        patch.delattr(tarfile, "open")  # The second start scans nothing.
        assert list(Corpus(tmp_path)) == list(corpus)
    write_tar(tmp_path / "s-00.tar", {"c.wav": encoded(0.25, 5), "c.txt": "new", "d.txt": "lost"})
    with pytest.warns(FastioWarning, match="left out 1 members.*d.txt"):
        check_audio(Corpus(tmp_path), [5, 1])


@pytest.mark.parametrize("kept_bytes", [100, 2000, 5120, 5200])
def test_a_cut_off_shard_is_refused(tmp_path, kept_bytes):
    path = write_tar(tmp_path / "s.tar", {"a.wav": bytes(4608), "b.wav": bytes(4608)})
    write(path, path.read_bytes()[:kept_bytes])
    with pytest.raises(CorpusError, match=r"s\.tar is damaged, cut off"):
        Corpus(path)


def shard_of(path, *members):
    """A number among the members' contents is the seed of a clip."""
    with tarfile.open(path / "s.tar", "w") as archive:
        for name, content in members:
            data = content.encode() if isinstance(content, str) else encoded(0.25, content)
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path / "s.tar"


@pytest.mark.parametrize(
    "names",
    [
        "001.wav 001.txt 002.wav 002.txt 001.wav 001.txt",
        "001.txt 001.wav 002.txt 002.wav 001.txt 001.wav",
        "001.wav 001.txt 001.wav 001.txt 001.wav 001.txt",
        "001.wav 001.txt 002.wav 002.json 001.flac 001.txt",
        "a.wav b.wav c.wav a.txt b.txt c.txt",
        "a.wav a.txt a.1.wav a.1.txt a.2.wav a.2.txt",
        "a.wav.data a.txt b.flac.bytes b.json c.WAV c.wav.txt",
        "x/a.wav x/a.txt y/a.wav y/a.txt __index__ a.audio.wav a.meta.json",
    ],
)
def test_each_clip_of_a_shard_gets_its_own_text(tmp_path, names):
    seeds, texts = iter(range(3)), iter("xyz")
    contents = {"txt": lambda: next(texts), "json": lambda: json.dumps({"text": next(texts)})}
    members = [
        (name, "" if name == "__index__" else contents.get(name.split(".")[-1], seeds.__next__)())
        for name in names.split()
    ]
    corpus = Corpus(shard_of(tmp_path, *members))
    assert corpus.texts == ["x", "y", "z"]
    check_audio(corpus, [0, 1, 2])


def test_members_that_fit_two_clips_are_refused(tmp_path):
    shard = shard_of(
        tmp_path, ("a.wav", 0), ("b.wav", 1), ("a.wav", 2), ("b.txt", ""), ("a.txt", "")
    )
    with pytest.raises(CorpusError, match="next to one another"):
        Corpus(shard)
    shard_of(tmp_path, ("a.wav", 0), ("a.txt", "old"), ("b.wav", 1), ("a.txt", "new"))
    with pytest.raises(CorpusError, match=r"'a\.txt' twice"):
        Corpus(shard)
    shard_of(tmp_path, ("a.ref.wav", 0), ("a.said.wav", 1), ("a.other", 2), ("a.txt", "words"))
    with pytest.raises(CorpusError, match=r"columns=\{'path': 'ref\.wav'\}"):
        Corpus(shard)
    for ending, seed in (("said.wav", 1), ("other", 2)):
        corpus = Corpus(shard, columns={"path": ending})
        assert corpus.texts == ["words"]
        check_audio(corpus, [seed])


def embedding(kind, folder, audio, **fields):
    """One row of embedded audio, in a shard, a Parquet file or a dataset."""
    if kind == "shard":
        return write_tar(folder / "s.tar", {"a.wav": audio, "a.json": json.dumps(fields)})
    table = pa.Table.from_pylist([{"audio": audio, **fields}])
    pq.write_table(table, folder / "a.parquet")
    return folder / "a.parquet" if kind == "parquet" else datasets.Dataset(table)


@pytest.mark.parametrize("kind", ["shard", "parquet", "dataset"])
def test_a_span_that_fits_into_embedded_audio_is_never_ignored(tmp_path, kind):
    source = embedding(kind, tmp_path, encoded(1), text="a", start_time=0.25, end_time=0.5)
    span = {"offset": "start_time", "end": "end_time"}
    with pytest.raises(CorpusError, match=f"Pass columns={span} for that part"):
        Corpus(source)
    np.testing.assert_array_equal(heard(Corpus(source, columns=span), 0), samples(1)[2000:4000])
    np.testing.assert_array_equal(heard(Corpus(source, columns=dict.fromkeys(span)), 0), samples(1))
    for fields in ({"offset": 0.5, "duration": 1}, {"start": 0, "end": 1}, {"channel": 1}):
        source = embedding(kind, tmp_path, encoded(1), text="a", **fields)
        np.testing.assert_array_equal(heard(Corpus(source), 0), samples(1))
    with pytest.raises(CorpusError, match="'channel' may pick"):
        Corpus(embedding(kind, tmp_path, encoded(1, channels=2), text="a", channel=1))


@pytest.mark.parametrize("kind", ["parquet", "dataset"])
@pytest.mark.parametrize("is_embedded", [True, False])
def test_a_span_inside_the_audio_object_is_honoured(tmp_path, kind, is_embedded):
    path = write_clip(tmp_path / "a.wav", 1)
    audio = {"bytes": path.read_bytes() if is_embedded else None, "path": str(path)}
    source = embedding(kind, tmp_path, audio | {"start_time": 0.25, "end_time": 0.5}, text="a")
    np.testing.assert_array_equal(heard(Corpus(source), 0), samples(1)[2000:4000])


@pytest.mark.parametrize(
    "cells",
    [
        lambda: {"audio": pa.array([bytes(1 << 20) + bytes([n]) for n in range(70)])},
        lambda: {"audio": pa.DictionaryArray.from_arrays([0] * 700, [bytes(1 << 20)])},
        lambda: {"path": pa.DictionaryArray.from_arrays([0] * 700, ["a" * (1 << 20)])},
    ],
)
def test_a_small_parquet_file_that_unpacks_to_much_is_refused(tmp_path, cells):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(cells()), path, compression="zstd", store_schema=False)
    with pytest.raises(CorpusError, match=r"unpacks to more than .*max_compression_ratio"):
        Corpus(path)


def test_an_array_past_the_limit_is_refused_unread(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (2 << 30,))  # Sparse.
    corpus = Corpus.from_records([{"path": write_clip(tmp_path / "a.wav"), "text": "a"}])
    with pytest.raises(CorpusError, match="max_array_bytes"):
        corpus.with_column("vector", [str(tmp_path / "a.npy")])[0]["vector"]


def test_a_compressed_shard(tmp_path):
    clips = {"a.wav": encoded(0.25, 0), "b.wav": encoded(0.25, 1)}
    path = write_tar(tmp_path / "s.tar.gz", clips, "w:gz")
    check_audio(Corpus(path), [0, 1])
    write(path, path.read_bytes()[:-9])
    with pytest.raises(CorpusError, match=r"s\.tar\.gz is damaged, cut off"):
        Corpus(path)
    write_tar(path, {"a.wav": bytes(70 << 20)}, "w:gz")
    with pytest.raises(CorpusError, match="unpacks to more than"):
        Corpus(path)


def test_nemo_shards_that_hold_the_same_name(tmp_path):
    for number in (0, 1):
        write_tar(tmp_path / f"audio_{number}.tar", {"a.wav": encoded(0.25, number)})
    rows = [{"audio_filepath": "a.wav", "text": "a", "shard_id": number} for number in (1, 0)]
    check_audio(Corpus(write_lines(tmp_path / "train.json", rows)), [1, 0])
    manifest = write_lines(tmp_path / "tarred.json", [{"audio_filepath": "a.wav", "text": "a"}])
    with pytest.raises(CorpusError, match="give each row the shard_id"):
        Corpus(manifest)


def test_a_nemo_manifest_without_marks_finds_its_shards(tmp_path):
    write_tar(tmp_path / "part.tar", {"a.wav": encoded(0.25, 3)})
    manifest = write_lines(tmp_path / "train.json", [{"audio_filepath": "a.wav", "text": "a"}])
    check_audio(Corpus(manifest), [3])
    write(tmp_path / "part.tar", b"a checkpoint")
    write_clip(tmp_path / "wavs/a.wav", seed=4)
    check_audio(Corpus(manifest), [4])


def test_nemo_shards(tmp_path):
    write_tar(tmp_path / "audio_0.tar", {"_a.wav": encoded(1, 0)})
    write_tar(tmp_path / "audio_1.tar", {"_b.wav": encoded(0.25, 1)})
    rows = [
        {"audio_filepath": "_b.wav", "duration": 0.25, "text": "b", "shard_id": 1},
        {
            "audio_filepath": "_a-sub1.wav",
            "offset": 0.5,
            "duration": 0.25,
            "text": "a",
            "shard_id": 0,
        },
    ]
    write_lines(tmp_path / "tarred_audio_manifest.json", rows)
    for source in (tmp_path, write_lines(tmp_path / "sharded_manifests/manifest_0.json", rows)):
        corpus = Corpus(source)
        assert (corpus.ids, corpus.texts) == (["_b", "_a-sub1@0.500"], ["b", "a"])
        np.testing.assert_array_equal(heard(corpus, 0), samples(0.25, 1))
        np.testing.assert_array_equal(heard(corpus, 1), samples(1)[4000:6000])
    (tmp_path / "audio_0.tar").unlink()
    with pytest.raises(CorpusError, match=r"line 2: no tar shard.* holds '_a-sub1\.wav'"):
        Corpus(tmp_path)


@pytest.fixture
def dataset():
    table = pa.table(
        {
            "path": ["/gone.wav"] * 3,
            "audio": [{"bytes": encoded(0.25, n), "path": f"c{n}.wav"} for n in range(3)],
            "sentence": ["zero", "one", "two"],
            "speaker_id": [5, 4, 5],
            "begin_time": [60.0] * 3,
            "vector": [[0.5, n] for n in range(3)],
        }
    )
    return datasets.Dataset(table).cast_column("audio", datasets.Audio())


def test_parquet_is_read_in_place(dataset, tmp_path, cache):
    dataset.to_parquet(tmp_path / "data/train-00000.parquet", batch_size=2)
    corpus = Corpus(tmp_path)
    assert (corpus.ids, corpus.texts) == (["c0", "c1", "c2"], ["zero", "one", "two"])
    assert (corpus.speakers, corpus[2]["vector"].tolist()) == (["5", "4", "5"], [0.5, 2])
    check_audio(corpus, [0, 1, 2])
    assert corpus[0].path == str(tmp_path / "data/train-00000.parquet")
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) < 4000
    dataset.to_parquet(tmp_path / "data/train-00000.parquet")
    with pytest.raises(CorpusError, match="max_decompressed_bytes"):
        Corpus(tmp_path, limits=Limits(max_decompressed_bytes=1000))


AUDIO_CELLS = {
    "bytes": lambda path, n: encoded(0.25, n),
    "samples": lambda path, n: {"array": samples(0.25, n).tolist(), "sampling_rate": RATE},
    "paths": lambda path, n: str(path),
    "named files": lambda path, n: {"bytes": None, "path": str(path)},
    "mixed": lambda path, n: {"bytes": encoded(0.25, n) if n else None, "path": str(path)},
}


@pytest.mark.parametrize("kind", AUDIO_CELLS)
def test_every_kind_of_audio_cell(tmp_path, kind):
    cells = [AUDIO_CELLS[kind](write_clip(tmp_path / f"{n}.wav", seed=n), n) for n in range(2)]
    pq.write_table(table := pa.table({"audio": cells}), tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", datasets.Dataset(table)):
        corpus = Corpus(source)
        check_audio(corpus, [0, 1])
        assert len(set(corpus.ids)) == 2


def test_a_row_without_audio_fails_alone(tmp_path):
    pq.write_table(table := pa.table({"audio": [None, encoded(0.25)]}), tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", datasets.Dataset(table)):
        np.testing.assert_array_equal(Corpus(source).durations, [np.nan, 0.25])


def test_damaged_parquet(tmp_path):
    with pytest.raises(CorpusError, match=r"a\.parquet cannot be read"):
        Corpus(write(tmp_path / "a.parquet", b"PAR1" + bytes(99)))


def test_a_dataset_keeps_its_selection_and_pickles(dataset, tmp_path):
    dataset.save_to_disk(tmp_path)
    chosen = datasets.load_from_disk(tmp_path).select([2, 0], keep_in_memory=True)
    corpus = pickle.loads(pickle.dumps(Corpus(chosen)))
    assert (corpus.ids, corpus.texts) == (["c2", "c0"], ["two", "zero"])
    check_audio(corpus, [2, 0])
    with pytest.raises(CorpusError, match="load_from_disk"):
        Corpus(tmp_path)


def test_datasets_that_cannot_be_read_say_what_to_do(dataset, tmp_path):
    with pytest.raises(CorpusError, match=r"dataset\['train'\]"):
        Corpus(datasets.DatasetDict(train=dataset))
    with pytest.raises(CorpusError, match="streaming=False"):
        Corpus(dataset.to_iterable_dataset())
    for number in (0, 1):
        dataset.to_parquet(tmp_path / f"train-{number}.parquet")
    stream = datasets.IterableDataset.from_parquet(
        [str(p) for p in sorted(tmp_path.glob("*.parquet"))]
    )
    with pytest.raises(CorpusError, match=re.escape(f"pass '{tmp_path}/train-*.parquet'")):
        Corpus(stream)
    with pytest.raises(SettingError, match="audio_root"):
        Corpus(dataset, audio_root=".")
    with pytest.raises(CorpusError, match="transform"):
        Corpus(dataset.with_transform(lambda batch: batch))

"""Emilia-like corpora, written once into a scratch folder."""

import gzip
import io
import json
import os
import tarfile
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import soundfile

import fastio
from fastio.corpus.discover.files import in_counting_order
from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.store import opening
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Root, Table
from fastio.corpus.table.tracks import GrowingTracks
from fastio.dataset import stored_tokens
from fastio.storage import remote
from fastio.storage.shards import Shard
from tests.audio.signals import voice
from tests.storage.layouts import add

RATE = 24_000
BYTES_PER_SECOND = 8000
SHARDS, SHARD_ROWS = 10, 500
TEXT = "so it goes, as they say out here"


def durations(count, seed=0):
    return np.clip(np.random.default_rng(seed).lognormal(2.05, 0.55, count), 3, 30)


@cache
def clips():
    """A hundred, which the shards repeat."""
    made = []
    for number, seconds in enumerate(durations(100)):
        samples, file = voice(int(seconds * RATE), rate=RATE, seed=number), io.BytesIO()
        options = {"bitrate_mode": "CONSTANT", "compression_level": 0.63}
        soundfile.write(file, samples, RATE, format="MP3", **options)
        made.append((file.getvalue(), len(samples) / RATE))
    return made


def shards(scratch, layout):
    if not (folder := scratch / "bucket" / layout).exists():
        folder.mkdir()
        for number in range(SHARDS):
            _WRITERS[layout](folder, number, _rows(number, SHARD_ROWS))
    return folder


def _rows(shard, count):
    picks = np.random.default_rng(shard).integers(0, 100, count)
    return [(f"B{shard}_W{row}", *clips()[pick]) for row, pick in enumerate(picks)]


def _webdataset(folder, number, rows):
    with tarfile.open(folder / f"{number:06}.tar", "w") as tar:
        for name, data, seconds in rows:
            add(tar, f"{name}.mp3", data)
            add(tar, f"{name}.json", json.dumps({"text": TEXT, "duration": seconds}).encode())


def _shar(folder, number, rows):
    """Lhotse's own writer would encode every clip again."""
    with (
        tarfile.open(folder / f"recording.{number:06}.tar", "w") as tar,
        gzip.open(folder / f"cuts.{number:06}.jsonl.gz", "wt") as cuts,
    ):
        for name, data, seconds in rows:
            source = {"type": "shar", "channels": [0], "source": ""}
            recording = {
                "id": name,
                "sources": [source],
                "sampling_rate": RATE,
                "duration": seconds,
            }
            recording |= {"num_samples": round(seconds * RATE), "channel_ids": [0]}
            span = {"id": name, "start": 0, "duration": seconds, "channel": 0}
            said = [span | {"recording_id": name, "text": TEXT}]
            cut = span | {"supervisions": said, "recording": recording, "type": "MonoCut"}
            print(json.dumps(cut), file=cuts)
            add(tar, f"{name}.mp3", data)
            add(tar, f"{name}.json", json.dumps(recording).encode())


def _parquet(folder, number, rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = [
        {"audio": {"bytes": data, "path": f"{name}.mp3"}, "text": TEXT, "duration": seconds}
        for name, data, seconds in rows
    ]
    options = {"use_dictionary": False, "compression": "none", "row_group_size": 25}
    pq.write_table(pa.Table.from_pylist(cells), folder / f"{number:06}.parquet", **options)


_WRITERS = {"webdataset": _webdataset, "shar": _shar, "parquet": _parquet}


def large_index(scratch, row_count, shard_rows=5000, part=""):
    """An index with tokens over links to one real shard. It repeats that shard's rows."""
    if (out := scratch / f"index-{row_count}{part}").exists():
        return out
    if not (first := scratch / "000000.tar").exists():
        _webdataset(scratch, 0, _rows(0, shard_rows))
    (folder := scratch / "bucket" / f"{row_count}{part}").mkdir()
    count = row_count // shard_rows
    for number in range(count):
        os.symlink(first, folder / f"{number:06}.tar")
    one, inputs, url = fastio.Corpus(first).table, Inputs(), f"s3://bucket/{row_count}{part}"
    listed = remote.list_folder(url, recursive=True)
    names = sorted(listed, key=in_counting_order)
    inputs.versions = {f"{url}/{name}": listed[name].version for name in names}

    def tiled(strings):
        sizes = np.tile(np.diff(strings.bounds), count)
        return Strings(bytes(strings.data) * count, np.append(0, np.cumsum(sizes)))

    numbers = {name: np.tile(values, count) for name, values in one.numbers.items()}
    speakers = [f"{part}S{number:07}" for number in range(row_count // 20)]
    table = replace(
        one,
        paths=replace(
            tiled(one.paths), data=b"".join(name.encode() * shard_rows for name in names)
        ),
        texts=tiled(one.texts),
        ids=tiled(one.ids),
        numbers=numbers | {"root": np.repeat(np.arange(count, dtype=np.int32), shard_rows)},
        roots=tuple(Root(f"{url}/", url, Shard(*each)) for each in inputs.versions.items()),
        speakers=Labels.numbered("speaker", speakers, np.arange(row_count, dtype="i4") // 20, None),
    )
    with mock.patch.object(Table, "fingerprint", lambda _: "generated"):
        opening.save(out / opening.FILE_NAME, table, inputs)
    del table, numbers
    # All the texts are the same, so each step of tokenizing repeats the first.
    real, known = stored_tokens.tokenize_corpus, {}

    def tokenize(tokenizer, texts, **options):
        if len(texts) not in known:
            known[len(texts)] = real(tokenizer, texts, **options)
        return known[len(texts)]

    with mock.patch.object(stored_tokens, "tokenize_corpus", tokenize):
        stored_tokens.stored_tokens(fastio.Corpus(out), fastio.Characters(), "raise")
    return out


def sorted_by_speaker(count, rows_per_speaker):
    """Each row's seconds, speaker and shard. Speakers differ in how long they tend to speak."""
    speakers = np.arange(count) // rows_per_speaker
    habits = np.random.default_rng(1).lognormal(0, 0.2, count)[speakers]
    return np.clip(durations(count) * habits, 3, 30), speakers, np.arange(count) // 1000


def unread_corpus(seconds, shard_numbers):
    """Rows in remote shards that do not exist, which is enough for planning."""
    corpus = fastio.Corpus.from_records([{"path": __file__, "duration": 1}])
    sizes = (seconds * BYTES_PER_SECOND).astype(np.int64)
    numbers = {"root": shard_numbers.astype(np.int32), "duration": seconds, "size_bytes": sizes}
    urls = (f"s3://bucket/{number}.tar" for number in range(shard_numbers[-1] + 1))
    return corpus.with_table(
        replace(
            corpus.table.take(np.zeros(len(seconds), np.int64)),
            numbers=numbers | {"start_byte": np.cumsum(sizes) - sizes},
            roots=tuple(Root("", "", Shard(url, "0")) for url in urls),
        )
    )


def unread_recordings(seconds, owners, shard_numbers, kind):
    """The same for windows that lie end to end in their recordings, at 112 kb/s."""
    corpus, lengths = unread_corpus(seconds, shard_numbers), np.bincount(owners, seconds)
    sizes = (lengths * 14_000).astype(np.int64)
    numbers = {
        **corpus.table.numbers,
        "offset": np.cumsum(seconds) - seconds - (np.cumsum(lengths) - lengths)[owners] + 1e-3,
        "start_byte": (np.cumsum(sizes) - sizes)[owners],
        "size_bytes": sizes[owners],
    }
    roots = (Root("", "", kind(root.fetcher.location, "0")) for root in corpus.table.roots)
    tracks = GrowingTracks()
    names = [str(tracks.add({})) for _ in lengths]
    table = replace(corpus.table, numbers=numbers, roots=tuple(roots))
    return corpus.with_table(table.with_tracks(tracks.finish(names, lengths), owners))

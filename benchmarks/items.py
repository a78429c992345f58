"""The work that is done for each item, beside the plainest quick way to do it without fastio.

Run: python benchmarks/items.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

import fastio
from fastio.bench.generated import write_corpus

ROUNDS, CLIPS, BATCH_SIZE = 7, 256, 32


def compare(name: str, ours: Callable[[], object], peer: Callable[[], object]) -> None:
    """By the least CPU time of alternating rounds."""
    seconds = np.zeros((ROUNDS, 2))
    for row in seconds:
        for side, work in enumerate((ours, peer)):
            start = time.process_time()
            work()
            row[side] = time.process_time() - start
    fastio_ms, peer_ms = seconds.min(0) * 1000
    print(f"{name}: {fastio_ms:.2f} ms against {peer_ms:.2f} ms, {peer_ms / fastio_ms:.1f}x")


def pad_with_numpy(arrays: list, dtype: type) -> torch.Tensor:
    """On the last axis."""
    lengths = [len(each) if isinstance(each, list) else each.shape[-1] for each in arrays]
    batch = np.zeros((len(arrays), *np.shape(arrays[0])[:-1], max(lengths)), dtype)
    for row, values, length in zip(batch, arrays, lengths, strict=True):
        row[..., :length] = values
    return torch.from_numpy(batch)


def token_rows() -> None:
    random = np.random.default_rng(0)
    lists = [random.integers(50_000, size=random.integers(20, 200)).tolist() for _ in range(8192)]
    batches = [lists[at : at + BATCH_SIZE] for at in range(0, len(lists), BATCH_SIZE)]
    items = [[{"input_ids": ids} for ids in rows] for rows in batches]
    compare(
        "collate, lists of ids, against NumPy",
        lambda: [fastio.collate(each) for each in items],
        lambda: [pad_with_numpy([row["input_ids"] for row in each], np.int64) for each in items],
    )
    tensors = [list(map(torch.tensor, rows)) for rows in batches]
    compare(
        "collate, tensors of ids, against pad_sequence",
        lambda: [fastio.collate(each) for each in tensors],
        lambda: [pad_sequence(each, batch_first=True) for each in tensors],
    )


def single_items(folder: Path) -> None:
    dataset = fastio.SpeechDataset(folder, segment_samples=8192)
    paths = [row.path for row in dataset.corpus]
    compare(
        "dataset[i], crops of WAV, against soundfile",
        lambda: [dataset[row] for row in range(CLIPS)],
        lambda: [
            torch.from_numpy(soundfile.read(p, 8192, 4096, dtype="float32")[0]) for p in paths
        ],
    )


def cached_epoch(folder: Path, name: str, encode: Callable[[dict], dict]) -> None:
    dataset = fastio.SpeechDataset(folder / "clips", features="nemo", tokenizer=fastio.Characters())
    rows = fastio.cached(
        dataset,
        folder / name,
        key=name,
        fn=encode,
        reads=["features"],
        drop=["features"],
        time_axis=-1,
    )
    items = list(rows)
    for item in items:
        np.save(folder / name / f"{item['index']}.npy", item["encoded"].numpy())
    tokens = [item["tokens"].numpy() for item in items]
    loader = fastio.Loader(rows, BATCH_SIZE, shuffle=True, seed=0, num_workers=0)
    plan = loader.batch_sampler.plan(0)

    def from_arrays() -> None:
        for batch in plan:
            arrays = [np.load(folder / name / f"{row}.npy") for row in batch]
            pad_with_numpy(arrays, arrays[0].dtype)
            pad_with_numpy([tokens[row] for row in batch], np.int64)

    compare(
        f"an epoch from cached, {name}, against np.load",
        lambda: sum(1 for _ in loader),
        from_arrays,
    )


def encoder(batch: dict) -> dict:
    """The shape of a FastConformer's output."""
    values = batch["features"][:, :64, ::8].repeat(1, 8, 1)
    return {"encoded": values, "encoded_lens": (batch["features_lens"] + 7) // 8}


def codec(batch: dict) -> dict:
    values = (batch["features"][:, :8, ::2] * 100).long()
    return {"encoded": values, "encoded_lens": (batch["features_lens"] + 1) // 2}


if __name__ == "__main__":
    torch.set_num_threads(1)
    token_rows()
    with tempfile.TemporaryDirectory() as temporary:
        write_corpus(Path(temporary, "clips"), CLIPS, 16000)
        single_items(Path(temporary, "clips"))
        cached_epoch(Path(temporary), "encoder", encoder)
        cached_epoch(Path(temporary), "codec", codec)

"""Packed codec tokens, beside `datasets` with transformers' flattening collator; and planning.

Run: python benchmarks/packing.py [--rows N] [--planned-rows N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import datasets
import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader
from transformers import DataCollatorWithFlattening

import fastio
from fastio.batching.blocks import BLOCK_SHARE, Placement
from fastio.batching.pack_windows import PackWindowPlanner

BUDGET, ROUNDS, FRAME_RATE, SAMPLE_RATE = 8192, 3, 50, 1000
HOP = SAMPLE_RATE // FRAME_RATE


def seconds_like_librispeech(count: int) -> np.ndarray:
    return (17 - np.random.default_rng(0).exponential(4, count) % 15.5).round(2)


def codec(batch: dict) -> dict:
    codes = (batch["audio"][:, ::HOP].abs() * 16_000).short()
    return {"codes": codes, "codes_lens": -(-batch["audio_lens"] // HOP)}


def sequence(row: dict) -> dict:
    given = np.frombuffer(row["text"].encode(), np.uint8)
    if "reference_codes" in row:
        given = np.concatenate([given, 256 + np.asarray(row["reference_codes"])])
    speech = 256 + np.asarray(row["codes"])
    labels = np.concatenate([np.full(len(given), -100), speech])
    return {"input_ids": np.concatenate([given, speech]), "labels": labels}


def write_codes(folder: Path, count: int) -> Path:
    """Rows are spans of one noisy file, at a rate that takes no time to read."""
    noise = np.random.default_rng(1).uniform(-1, 1, (count + 20) * SAMPLE_RATE)
    soundfile.write(path := folder / "noise.wav", noise, SAMPLE_RATE)
    records = [
        {"path": str(path), "offset": row, "duration": seconds, "speaker": row // 100}
        | {"text": "word " * int(seconds)}
        for row, seconds in enumerate(seconds_like_librispeech(count).tolist())
    ]
    options = {"fn": codec, "key": "codec", "reads": ["audio"], "drop": ["audio"]}
    fastio.precompute(
        fastio.Corpus.from_records(records), folder / "codes", progress=False, **options
    )
    return folder / "codes"


def least_seconds(sides: dict[str, Iterable[dict]]) -> dict[str, float]:
    """The least CPU time of alternating epochs."""
    seconds = dict.fromkeys(sides, np.inf)
    for _ in range(ROUNDS):
        for name, loader in sides.items():
            start = time.process_time()
            for _ in loader:
                pass
            seconds[name] = min(seconds[name], time.process_time() - start)
    return seconds


def loading(folder: Path, count: int) -> None:
    """The peer is given fastio's packs for free, and its sequences are built beforehand."""
    codes = write_codes(folder, count)
    options = {"max_batch_tokens": BUDGET, "pack": True, "shuffle": True, "num_workers": 0}
    tokenizer = fastio.RowTokenizer(sequence)
    ours = fastio.Loader(fastio.SpeechDataset(codes, tokenizer=tokenizer, extra=()), **options)
    stored = fastio.SpeechDataset(codes)
    rows = [sequence({"text": item["text"], "codes": item["codes"]}) for item in stored]
    datasets.disable_progress_bars()
    datasets.Dataset.from_list(rows).save_to_disk(folder / "arrow")
    table, packs = datasets.load_from_disk(folder / "arrow"), list(ours.batch_sampler.plan(0))
    flatten = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    peers = {
        f"datasets, as {form or 'lists'}": DataLoader(
            table.with_format(form), batch_sampler=packs, collate_fn=flatten
        )
        for form in (None, "numpy")
    }
    batch, expected = next(iter(ours)), next(iter(peers["datasets, as lists"]))
    assert all(np.array_equal(batch[key], expected[key]) for key in expected)

    prompts = fastio.Reference(min_seconds=3, max_seconds=10, crop=False)
    prompted = fastio.SpeechDataset(codes, tokenizer=tokenizer, reference=prompts, extra=())
    sides = {
        "fastio": ours,
        "fastio, with the codes in each batch too": fastio.Loader(
            fastio.SpeechDataset(codes, tokenizer=tokenizer), **options
        ),
        "fastio, with a new prompt for each draw": fastio.Loader(prompted, **options),
    }
    seconds = least_seconds(sides | peers)
    print("| loader | rows per CPU second | times the faster peer | fill |\n|---|---|---|---|")
    for name, loader in (sides | peers).items():
        fill = sum(batch["input_ids"].numel() for batch in loader) / (len(loader) * BUDGET)
        ratio = min(map(seconds.__getitem__, peers)) / seconds[name]
        print(f"| {name} | {count / seconds[name]:,.0f} | {ratio:.1f}x | {fill:.1%} |")


class LocalRows:
    """What the window planner is told of rows in files of their own."""

    def __init__(self, lengths: np.ndarray) -> None:
        self._lengths = lengths

    def __len__(self) -> int:
        return len(self._lengths)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return self._lengths[rows][None]

    def placement(self, rows: np.ndarray) -> Placement:
        zeros = np.zeros(len(rows), np.int64)
        return Placement(zeros, zeros + BLOCK_SHARE // 32, zeros > 0)

    def weights(self, rows: np.ndarray) -> None:
        return None


def planning(count: int) -> None:
    lengths = np.ceil(FRAME_RATE * seconds_like_librispeech(count))

    def whole(lengths: np.ndarray = lengths) -> fastio.BucketSampler:
        return fastio.BucketSampler(lengths, max_batch_tokens=BUDGET, pack=True)

    def windowed() -> fastio.BucketSampler:
        planner = PackWindowPlanner(LocalRows(lengths), whole(lengths[:0]).settings, 1 << 30)
        return fastio.BucketSampler.from_planner(planner)

    print(f"\n| planning {count:,} rows | set-up | each epoch | fill |\n|---|---|---|---|")
    makers: dict[str, Callable[[], fastio.BucketSampler]] = {
        "at once": whole,
        "by windows": windowed,
    }
    for name, make in makers.items():
        start = time.process_time()
        steps = len(sampler := make())
        built = time.process_time()
        for epoch in range(ROUNDS):
            sampler.plan(epoch)
        each, fill = (time.process_time() - built) / ROUNDS, lengths.sum() / (steps * BUDGET)
        print(f"| {name} | {built - start:.1f} s | {each:.1f} s | {fill:.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--planned-rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        loading(Path(temporary), arguments.rows)
    planning(arguments.planned_rows)

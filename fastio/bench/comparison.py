"""Checks that both loaders give the same numbers, then times them in turn."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from fastio import _core
from fastio._util.system import usable_cores
from fastio.batching import BucketSampler
from fastio.bench.baseline import Clip, StftDataset, choose_task, make_loader
from fastio.corpus import Corpus
from fastio.dataset import SpeechDataset
from fastio.dataset.arguments import first_clips_rate
from fastio.errors import FastioError, SettingError
from fastio.limits import Limits
from fastio.loader import Loader
from fastio.storage.sources import fetch_one

# Two float32 transforms differ by about 1e-4 in the logarithm of quiet bins.
_TOLERANCE = 5e-3


class Workload:
    """The same rows, in the same batches, for fastio and for the baseline.

    Args:
        batch_seconds: The budget of a batch, if there is no `batch_size`.
    """

    def __init__(
        self,
        corpus: Corpus,
        task_name: str | None,
        *,
        clips: int,
        batch_size: int | None,
        batch_seconds: float,
        limits: Limits,
    ) -> None:
        corpus = corpus.clips
        corpus = corpus.select(np.sort(np.random.default_rng(0).permutation(len(corpus))[:clips]))
        if task_name is None:
            task_name = "asr" if first_clips_rate(corpus, limits) <= 16000 else "tts"
        self.task = task = choose_task(task_name)
        self.batch_size = batch_size
        self.dataset = SpeechDataset(
            corpus, features=task.features, audio=task.linear is not None, limits=limits
        )
        sorted_batches = BucketSampler(
            self.dataset.padded_durations,
            batch_size=batch_size,
            max_batch_length=None if batch_size else batch_seconds,
            shuffle=False,
            bucket=True,
            world_size=1,
        )
        # A list, so that fastio cannot build any batch before its timed epoch starts.
        self.batches = [list(batch) for batch in sorted_batches]
        self.full_batches = self.batches[:-1] or self.batches
        if corpus.table.parts is not None:
            raise SettingError("the DataLoader that bench races reads one file a row, not joins")
        parts = [part for [part] in corpus.rows(range(len(corpus))).parts]
        self.baseline = StftDataset([Clip(fetch_one(p.source), *p[1:4]) for p in parts], task)

    def loader(self) -> Loader:
        return Loader(self.dataset, batch_sampler=self.batches)

    def largest_difference(self) -> float:
        """Raises if the two loaders disagree."""
        return largest_difference(self.loader(), make_loader(self.baseline, self.batches, 0))


def compare(
    workload: Workload, difference: float, *, rounds: int, note: Callable[[str], None]
) -> dict[str, Any]:
    ours, baseline, batches = workload.loader(), workload.baseline, workload.batches
    note("Finding DataLoader's best worker count")
    cores = usable_cores()
    trials = {}
    for workers in sorted({0, max(cores // 2, 1), cores, cores + max(cores // 2, 1)}):
        loader = make_loader(baseline, batches, workers)
        trials[workers] = min(_epoch_seconds(loader) for _ in range(2))
    best_workers = min(trials, key=trials.__getitem__)

    note(f"Timing {rounds} epochs of each")
    loaders = {"dataloader": make_loader(baseline, batches, best_workers), "fastio": ours}
    for loader in loaders.values():
        _epoch_seconds(loader)
    audio_seconds = ours.stats()["audio_seconds"]
    epochs = [{name: _epoch_seconds(each) for name, each in loaders.items()} for _ in range(rounds)]
    rates = {name: [audio_seconds / epoch[name] for epoch in epochs] for name in loaders}
    return {
        "task": workload.task.name,
        "clips": len(workload.dataset),
        "audio_seconds": audio_seconds,
        "batch_size": workload.batch_size,
        "cores": cores,
        "simd": _core.simd_level(),
        "largest_difference": difference,
        "workers": {name: loader.num_workers for name, loader in loaders.items()},
        "audio_seconds_per_second": rates,
        "speedup": statistics.median(rates["fastio"]) / statistics.median(rates["dataloader"]),
    }


def largest_difference(ours: Iterable[Any], theirs: Iterable[Any]) -> float:
    """Raises if the loaders disagree."""
    largest = 0.0
    their_batches = iter(theirs)
    for batch in ours:
        try:
            expected = next(their_batches)
        except RuntimeError as error:
            raise FastioError(f"the baseline fails among {batch['ids'][:4]}: {error}") from None
        for key, values in expected.items():
            same_shape = batch[key].shape == values.shape
            difference = float((batch[key] - values).abs().max()) if same_shape else torch.inf
            if not difference <= _TOLERANCE:
                raise FastioError(
                    f"the loaders disagree on {key!r}, by {difference:g}, in the batch that starts "
                    f"with {batch['ids'][0]}; timing them would mean nothing"
                )
            largest = max(largest, difference)
    return largest


def _epoch_seconds(loader: Iterable[Any]) -> float:
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def describe(result: dict[str, Any]) -> str:
    lines = [
        f"{result['clips']:,} clips ({result['audio_seconds'] / 3600:.2f} h) to "
        f"{choose_task(result['task']).description}, in batches of {result['batch_size']}",
        f"{result['cores']} core(s), {result['simd']}, files in the page cache; "
        f"values differ by at most {result['largest_difference']:.1e}",
        "",
        f"{'':10} {'workers':>7} {'audio s per s':>14}  range",
    ]
    for name, title in (("dataloader", "DataLoader"), ("fastio", "fastio")):
        rates = result["audio_seconds_per_second"][name]
        lines.append(
            f"{title:10} {result['workers'][name]:7} {statistics.median(rates):14,.0f}  "
            f"{min(rates):,.0f} to {max(rates):,.0f}"
        )
    return "\n".join([*lines, "", f"fastio runs at {result['speedup']:.1f}x DataLoader's speed."])

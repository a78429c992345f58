"""Builds the batch of a trial as training would build it, at its largest."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from fastio.augment.chain import Chain
from fastio.batching import Request
from fastio.dataset import collate
from fastio.dataset.speech_view import SpeechView
from fastio.loader import Loader
from fastio.loader.sampling import PlanOptions

# These decide which rows meet and who builds them, not what a batch of given rows holds.
_NOT_FOR_TRIALS = frozenset(
    (
        *(field.name for field in fields(PlanOptions)),
        *("batch_size", "shuffle", "drop_last", "generator", "num_workers", "prefetch_factor"),
        *("persistent_workers", "timeout", "multiprocessing_context"),
    )
)
# A factor that is drawn one time in five is missed in one search of a thousand.
_MOST_EPOCHS = 32
_LONG_ENOUGH = 0.99


class _OneBatch:
    """A batch sampler. Its row may draw any reference, as it would in training."""

    request = Request()

    def __iter__(self) -> Iterator[Request]:
        yield self.request


class TrialBatches:
    def __init__(self, dataset: Any, speech: SpeechView | None, options: Mapping[str, Any]) -> None:
        kept = {name: value for name, value in options.items() if name not in _NOT_FOR_TRIALS}
        if "lengths" in options:
            kept.setdefault("collate_fn", collate)
        self._batches = _OneBatch()
        self._loader = Loader(dataset, batch_sampler=self._batches, num_workers=0, **kept)
        self._planned_seconds = None
        if speech and any(
            Chain.of(part.augment, part.features).changes_speed for part in speech.parts
        ):
            self._planned_seconds = speech.lengths(with_tokens=False)

    def __call__(self, rows: list[int]) -> Any:
        if self._planned_seconds is not None:
            longest = max(rows, key=self._planned_seconds.item)
            self._loader.set_epoch(self._slowest_epoch(longest, self._planned_seconds[longest]))
        return self._built(rows)

    def close(self) -> None:
        self._loader.close()

    def _slowest_epoch(self, row: int, planned_seconds: float) -> int:
        """One in which the row draws the slowest speed, as it will at some point in training."""
        seconds: list[float] = []
        for epoch in range(_MOST_EPOCHS):
            self._loader.set_epoch(epoch)
            before = self._loader.stats()["padded_seconds"]
            self._built([row])
            seconds.append(self._loader.stats()["padded_seconds"] - before)
            if seconds[-1] >= _LONG_ENOUGH * planned_seconds:
                break
        return seconds.index(max(seconds))

    def _built(self, rows: list[int]) -> Any:
        self._batches.request = Request(rows, drawable_rows=len(self._loader.dataset))  # type: ignore[arg-type]
        [batch] = self._loader
        return batch

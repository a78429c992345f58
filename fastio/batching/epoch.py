"""One rank's batches for one epoch."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

import numpy as np

from fastio.batching.sharding import Batches


class IndexBatch(list[int]):
    """Rows of a dataset, with the epoch and seed from which their augmentation is drawn."""

    def __init__(self, rows: Iterable[int] = (), *, epoch: int = 0, seed: int = 0) -> None:
        super().__init__(rows)
        self.epoch = epoch
        self.seed = seed


class EpochPlan(Sequence[IndexBatch]):
    """An immutable sequence of batches. Indexing it never releases the GIL.

    Attributes:
        epoch, seed: Those of every batch.
        start_step: Steps of the epoch that come before the first batch, under this world size.
        repeated_rows: Rows that come again, on all ranks together, to even out step counts. Each
            is a batch of its own, in the last step of the highest ranks.
        row_count: Rows in this plan.
        key: Equal for two plans exactly when their batches, epoch and seed are.
    """

    def __init__(
        self, batches: Batches, *, epoch: int, seed: int, start_step: int, repeated_rows: int
    ) -> None:
        self._rows = batches.rows
        self._bounds = np.concatenate([[0], np.cumsum(batches.sizes)])
        self.epoch = epoch
        self.seed = seed
        self.start_step = start_step
        self.repeated_rows = repeated_rows
        self.row_count = len(self._rows)
        digests = (hashlib.sha256(array.data).digest() for array in (self._rows, self._bounds))
        self.key = (epoch, seed, *digests)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, step: int) -> IndexBatch: ...
    @overload
    def __getitem__(self, step: slice) -> list[IndexBatch]: ...
    def __getitem__(self, step: int | slice) -> IndexBatch | list[IndexBatch]:
        steps = range(len(self))
        if isinstance(step, slice):
            return [self._batch(number) for number in steps[step]]
        return self._batch(steps[step])

    def __iter__(self) -> Iterator[IndexBatch]:
        return map(self._batch, range(len(self)))

    def __repr__(self) -> str:
        return f"<EpochPlan of epoch {self.epoch}: {len(self)} batches, {self.row_count} rows>"

    def rest_after(self, steps: int) -> "EpochPlan":
        """The same plan without its first batches."""
        return EpochPlan(
            Batches(self._rows[self._bounds[steps] :], np.diff(self._bounds[steps:])),
            epoch=self.epoch,
            seed=self.seed,
            start_step=self.start_step + steps,
            repeated_rows=self.repeated_rows,
        )

    def _batch(self, step: int) -> IndexBatch:
        rows = self._rows[self._bounds.item(step) : self._bounds.item(step + 1)]
        return IndexBatch(rows.tolist(), epoch=self.epoch, seed=self.seed)

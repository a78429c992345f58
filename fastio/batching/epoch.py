"""One rank's batches for one epoch."""

import copy
import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Protocol, overload

import numpy as np

from fastio.batching.ordering import Ints


class IndexBatch(list[int]):
    """Rows of a dataset, with the epoch and seed from which their augmentation is drawn.

    `repeats` numbers the copies of each row within the epoch, from 0, so that every copy gets
    draws of its own. None stands for all zeros.
    """

    def __init__(
        self,
        rows: Iterable[int] = (),
        *,
        epoch: int = 0,
        seed: int = 0,
        repeats: list[int] | None = None,
    ) -> None:
        super().__init__(rows)
        self.epoch = epoch
        self.seed = seed
        self.repeats = repeats


class Steps(Protocol):
    """The rows of each step of an `EpochPlan`."""

    @property
    def key(self) -> Hashable:
        """Equal for two of these only if their batches are."""

    def __len__(self) -> int: ...

    def row_count(self, first_step: int) -> int:
        """Rows from that step on."""

    def batch(self, step: int) -> IndexBatch:
        """A new list at each call. The plan sets its epoch and seed."""


class ArraySteps:
    """Steps that are consecutive runs of `rows`. Reading one never releases the GIL."""

    def __init__(self, rows: Ints, sizes: Ints, repeats: Ints | None = None) -> None:
        self._rows, self._repeats = rows, repeats
        self._bounds = np.concatenate([[0], np.cumsum(sizes)])
        self.key = tuple(hashlib.sha256(array.data).digest() for array in (rows, self._bounds))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def row_count(self, first_step: int) -> int:
        return len(self._rows) - int(self._bounds[first_step])

    def batch(self, step: int) -> IndexBatch:
        span = slice(self._bounds.item(step), self._bounds.item(step + 1))
        repeats = None if self._repeats is None else self._repeats[span].tolist()
        return IndexBatch(self._rows[span].tolist(), repeats=repeats)


class EpochPlan(Sequence[IndexBatch]):
    """An immutable sequence of batches.

    Attributes:
        epoch, seed: Those of every batch.
        start_step: Steps of the epoch that come before the first batch, under this world size.
        repeated_rows: Rows that come again, on all ranks together, to even out step counts. Each
            is a batch of its own, in the last step of the highest ranks.
    """

    def __init__(
        self, steps: Steps, *, epoch: int, seed: int, start_step: int, repeated_rows: int
    ) -> None:
        self.epoch = epoch
        self.seed = seed
        self.start_step = start_step
        self.repeated_rows = repeated_rows
        self._steps = steps
        self._promoted = 0  # The step that has been moved to the front.
        self._skipped = 0

    @property
    def key(self) -> Hashable:
        """Equal for two plans only if their batches, epoch and seed are."""
        return self.epoch, self.seed, self._steps.key, self._promoted, self._skipped

    @property
    def row_count(self) -> int:
        if not 0 < self._skipped <= self._promoted:
            return self._steps.row_count(self._skipped)
        return self._steps.row_count(self._skipped - 1) - len(self._steps.batch(self._promoted))

    def __len__(self) -> int:
        return len(self._steps) - self._skipped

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
        rest = copy.copy(self)
        rest._skipped += steps
        rest.start_step += steps
        return rest

    def with_first(self, step: int) -> "EpochPlan":
        """The same batches, with one of them moved to the front. Only for a plan as it was made."""
        moved = copy.copy(self)
        moved._promoted = step
        return moved

    def _batch(self, step: int) -> IndexBatch:
        step += self._skipped
        if step <= self._promoted:
            step = step - 1 if step else self._promoted
        batch = self._steps.batch(step)
        batch.epoch, batch.seed = self.epoch, self.seed
        return batch

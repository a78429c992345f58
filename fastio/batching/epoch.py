"""One rank's batches for one epoch."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, overload

import numpy as np

from fastio.batching.ordering import Ints


class Window(NamedTuple):
    """Rows that a rank is about to load."""

    key: Hashable
    rows: Callable[[], Ints]
    """In the order of their use."""


class Request(list[int]):
    """The rows of one batch, and all else that building it depends on.

    It is a list, so that it passes through a stock DataLoader to the dataset.
    """

    epoch = 0
    seed = 0
    repeats: list[int] | None = None
    """Numbers the copies of each row within the epoch, so that each gets draws of its own."""
    drawable_rows = 0
    """How many of the dataset's rows its plan can draw; 0 if that is not known."""
    is_substitute = False
    spare_rows: Sequence[int] = ()
    """Rows that are known to be in training, where no others are."""
    windows: tuple[Window, ...] | None = ()
    """Read-ahead hints: its own window and, from halfway through that, the next.

    Empty if the plan has no windows, and None once they have been passed on to storage.
    """

    def __init__(self, rows: Iterable[int] = (), **fields: Any) -> None:
        super().__init__(rows)
        vars(self).update(fields)

    def __getstate__(self) -> dict[str, Any]:
        # A worker process builds only some of a window's batches, so it must not fetch them all.
        return {**vars(self), "windows": None if self.windows else self.windows}

    def of_rows(self, rows: Iterable[int], **changes: Any) -> "Request":
        """Other rows, in the same epoch."""
        return Request(rows, **{**vars(self), "repeats": None, "windows": None, **changes})


class Steps(Protocol):
    """The rows of each step of an `EpochPlan`."""

    @property
    def key(self) -> Hashable:
        """Equal for two of these only if their batches are."""

    def __len__(self) -> int: ...

    def row_count(self, first_step: int) -> int:
        """Rows from that step on."""

    def batch(self, step: int) -> Request:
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

    def batch(self, step: int) -> Request:
        span = slice(self._bounds.item(step), self._bounds.item(step + 1))
        repeats = None if self._repeats is None else self._repeats[span].tolist()
        return Request(self._rows[span].tolist(), repeats=repeats)


class EpochPlan(Sequence[Request]):
    """An immutable sequence of batches.

    Attributes:
        epoch, seed: Those of every batch.
        start_step: Steps of the epoch that come before the first batch, under this world size.
        repeated_rows: Rows that come again, on all ranks together, to even out step counts. Each
            is a batch of its own, in the last step of the highest ranks.
    """

    def __init__(
        self,
        steps: Steps,
        *,
        epoch: int,
        seed: int,
        start_step: int,
        repeated_rows: int,
        drawable_rows: int,
    ) -> None:
        self.epoch = epoch
        self.seed = seed
        self.start_step = start_step
        self.repeated_rows = repeated_rows
        self._steps = steps
        self._drawable_rows = drawable_rows
        self._skipped = 0

    @property
    def key(self) -> Hashable:
        """Equal for two plans only if their batches, epoch and seed are."""
        return self.epoch, self.seed, self._steps.key, self._skipped

    @property
    def row_count(self) -> int:
        return self._steps.row_count(self._skipped)

    def __len__(self) -> int:
        return len(self._steps) - self._skipped

    @overload
    def __getitem__(self, step: int) -> Request: ...
    @overload
    def __getitem__(self, step: slice) -> list[Request]: ...
    def __getitem__(self, step: int | slice) -> Request | list[Request]:
        steps = range(len(self))
        if isinstance(step, slice):
            return [self._batch(number) for number in steps[step]]
        return self._batch(steps[step])

    def __iter__(self) -> Iterator[Request]:
        return map(self._batch, range(len(self)))

    def __repr__(self) -> str:
        return f"<EpochPlan of epoch {self.epoch}: {len(self)} batches, {self.row_count} rows>"

    def rest_after(self, steps: int) -> "EpochPlan":
        """The same plan without its first batches."""
        rest = copy.copy(self)
        rest._skipped += steps
        rest.start_step += steps
        return rest

    def _batch(self, step: int) -> Request:
        batch = self._steps.batch(step + self._skipped)
        batch.epoch, batch.seed, batch.drawable_rows = self.epoch, self.seed, self._drawable_rows
        return batch

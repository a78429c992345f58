"""Which batches to try."""

import math
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from fastio.batching.buckets import fit_buckets
from fastio.batching.ordering import Floats, Ints
from fastio.diagnose.budget.fitting import NAMES, Limits, budget_of, fit_limits
from fastio.diagnose.budget.trials import Runner, Trial
from fastio.errors import FastioError

_BANDS = 4
PRECISION = 0.02
_MAX_ROUNDS = 50


class BudgetError(FastioError):
    """No batch size lets the step run."""


class Search:
    """`lengths` is `[columns, rows]`, and `given` the caller's own limits."""

    def __init__(
        self, runner: Runner, lengths: Floats, given: Limits, *, shuffle: bool, headroom: float
    ) -> None:
        self.sweep: list[Trial] = []
        """Batches of typical rows, doubling in size."""
        self._runner = runner
        self._lengths = lengths
        self._given = given
        self._shuffle = shuffle
        self._headroom = headroom
        varies = np.ptp(lengths, axis=1) > 0
        self._names = NAMES[: 1 if not varies.any() else 2 * len(lengths)]

    def run(self) -> Limits:
        by_length = np.argsort(self._lengths[0], kind="stable")
        bands = np.array_split(by_length, min(_BANDS if self._names[1:] else 1, len(by_length)))
        # An optimizer makes its state in its first step, and every trial must pay for that.
        self._runner.run([int(by_length[0])])
        typical = bands.pop((len(bands) - 1) // 2)
        self._sweep(self._worst_first(typical))
        for band in [typical, *reversed(bands)]:
            self._find_edge(self._worst_first(band))

        for _ in range(_MAX_ROUNDS):
            limits = self._limits(self._headroom)
            batches = self._worst_cases(limits, fill_to=self._limits(0))
            failed = next((rows for rows in batches if not self._fits(rows)), None)
            if failed is None:
                return limits
            self._find_edge(failed, too_many=len(failed))
        raise BudgetError(
            "batches keep failing as the limits shrink; the step probably keeps memory from call "
            "to call, such as a list of losses that still have their graphs"
        )

    def _limits(self, headroom: float) -> Limits:
        trials = self._runner.trials
        if all(trial.fits for trial in trials):
            return dict(self._given) or {"batch_size": self._lengths.shape[1]}
        limits = dict(self._given)
        for name, limit in fit_limits(trials, self._lengths, self._names).items():
            limits[name] = min(_rounded(name, limit * (1 - headroom)), limits.get(name, limit))
        return limits

    def _worst_first(self, rows: Ints) -> list[int]:
        """The longest row, the row with the most tokens, and then the rest, longest first."""
        ordered = rows[np.argsort(-self._lengths[0, rows], kind="stable")].tolist()
        if len(self._lengths) == 2 and (place := int(self._lengths[1, ordered].argmax())):
            ordered.insert(1, ordered.pop(place))
        return list(ordered)

    def _most_rows(self, rows: list[int]) -> int:
        longest = self._lengths[:, rows].max(axis=1)
        allowed = budget_of(self._given).capacity(longest[0], longest[-1])
        return min(int(allowed), self._lengths.shape[1])

    def _sweep(self, rows: list[int]) -> None:
        count, most = 1, self._most_rows(rows)
        while True:
            batch = _repeated(rows, count)
            trial = self._runner.run(batch)
            if trial.fits:  # The first step with a new shape also tunes or compiles kernels.
                trial = self._runner.run(batch)
            self.sweep.append(trial)
            if not trial.fits or count == most:
                return
            count = min(2 * count, most)

    def _find_edge(self, rows: list[int], *, too_many: float = math.inf) -> None:
        """Tries batches of these rows until the most that fit is known."""
        most, enough = self._most_rows(rows), 0
        while enough < most and too_many - enough > max(1, PRECISION * enough):
            if math.isinf(too_many):
                count = min(max(2 * enough, 1), most)
            else:
                count = (enough + int(too_many)) // 2
            if self._fits(_repeated(rows, count)):
                enough = count
            else:
                too_many = count
        if not enough:
            shape = self._runner.shape_of(rows[:1])
            tokens = f" and {shape.tokens:g} tokens" if shape.tokens else ""
            raise BudgetError(
                f"the step runs out of memory on row {rows[0]} alone (length {shape.length:g}"
                f"{tokens}); leave out long rows, as with max_duration, free memory in the step, "
                "or pass ddp=False if you train on one GPU"
            )

    def _fits(self, rows: list[int]) -> bool:
        """Without running it, if a batch at least as large has fitted or a smaller one failed."""
        shape = self._runner.shape_of(rows)
        trials = self._runner.trials
        if any(not trial.fits and _is_within(trial, shape) for trial in trials):
            return False
        if any(trial.fits and _is_within(shape, trial) for trial in trials):
            return True
        return self._runner.run(rows).fits

    def _worst_cases(self, limits: Limits, *, fill_to: Limits) -> Iterator[list[int]]:
        """The worst batch of each bucket, with rows added to prove that its headroom is there."""
        budget, fuller = budget_of(limits), budget_of(fill_to)
        if budget.fixed_size:  # Full batches reach across buckets.
            everything = self._worst_first(np.arange(self._lengths.shape[1]))
            yield everything[: fuller.fixed_size]
            return
        buckets = fit_buckets(self._lengths, budget, shuffle=self._shuffle)
        members = np.split(buckets.rows, np.cumsum(buckets.sizes)[:-1])
        for rows, capacity in zip(members, buckets.capacities.tolist(), strict=True):
            longest = self._lengths[:, rows].max(axis=1)
            yield self._worst_first(rows)[: int(fuller.capacity(longest[0], longest[-1]))]
            if capacity == 1:  # Each row goes alone, so the worst may be any of three.
                yield [int(rows[self._lengths[-1, rows].argmax()])]
                yield [int(rows[self._lengths[:, rows].prod(axis=0).argmax()])]


def _repeated(rows: list[int], count: int) -> list[int]:
    return list(islice(cycle(rows), count))


def _is_within(trial: Trial, other: Trial) -> bool:
    return (
        trial.rows <= other.rows and trial.length <= other.length and trial.tokens <= other.tokens
    )


def _rounded(name: str, limit: float) -> float:
    """Down to four digits. Rows go up, since one row of a few is more than any headroom."""
    if name == "batch_size":
        return math.ceil(limit)
    digits = 3 - math.floor(math.log10(limit))
    return round(math.floor(limit * 10.0**digits) / 10.0**digits, digits)

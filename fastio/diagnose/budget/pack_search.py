"""Which packs to try, for a Loader with `pack=True`."""

import math
from collections.abc import Iterator

import numpy as np

from fastio.batching.ordering import Floats, Ints
from fastio.diagnose.budget.fitting import Limits, budget_of
from fastio.diagnose.budget.search import PRECISION, BudgetError
from fastio.diagnose.budget.trials import Runner, Trial


class PackSearch:
    """Finds the most tokens with which the worst packs fit. The last of `lengths` is summed."""

    def __init__(
        self, runner: Runner, lengths: Floats, given: Limits, *, multiple: int, headroom: float
    ) -> None:
        self.sweep: list[Trial] = []
        """Packs of the longest rows, doubling in size."""
        self._runner, self._lengths, self._given = runner, lengths, given
        self._multiple, self._headroom = multiple, headroom
        is_only_limit = len(lengths) == 1 and "max_batch_length" in given
        self._name = "max_batch_length" if is_only_limit else "max_batch_tokens"
        summed = {self._name, "max_batch_tokens"}
        self._others = budget_of({name: given[name] for name in given.keys() - summed})
        self._tried: dict[bytes, Trial] = {}

    def run(self) -> Limits:
        tokens = self._lengths[-1]
        # An optimizer makes its state in its first step, and every trial must pay for that.
        self._runner.run([int(tokens.argmin())])
        most = self._given.get(self._name, math.ceil(tokens.sum()))
        enough, too_many = 0, math.inf
        while enough < most and too_many - enough > max(1, PRECISION * enough):
            if is_doubling := math.isinf(too_many):
                size = math.ceil(min(max(2 * enough, tokens.max(), 1), most))
            else:
                size = (enough + int(too_many)) // 2
            trials = map(self._trial, self._worst_packs(size))
            first = next(trials)
            self.sweep += [first] * is_doubling
            if first.fits and all(trial.fits for trial in trials):
                enough = size
            else:
                too_many = size
        if enough < most:
            most = math.floor(enough * (1 - self._headroom)) // self._multiple * self._multiple
        else:
            most += -most % self._multiple
        if not most:
            raise BudgetError(
                f"the step runs out of memory on a single row, of up to {tokens.max():g} tokens; "
                "leave out long rows, as with max_tokens, free memory in the step, or pass "
                "ddp=False if you train on one GPU"
            )
        return {**self._given, self._name: most}

    def _worst_packs(self, size: int) -> Iterator[Ints]:
        """Of at least so many tokens: the longest rows, and the most rows, which are tried beside
        the longest clip too, since all their audio is padded to it.
        """
        rising = np.argsort(self._lengths[-1], kind="stable")
        orders = [rising[::-1], rising]
        if len(self._lengths) == 2:
            widest = self._lengths[0].argmax()
            orders.append(np.append(widest, rising[rising != widest]))
        for order in orders:
            rows = order[: np.searchsorted(np.cumsum(self._lengths[-1, order]), size) + 1]
            yield rows[: self._others.cut(self._lengths[:, rows])[0]]

    def _trial(self, rows: Ints) -> Trial:
        if (key := rows.tobytes()) not in self._tried:
            self._tried[key] = self._runner.run(rows.tolist())
        return self._tried[key]

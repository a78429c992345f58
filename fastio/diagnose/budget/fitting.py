"""Chooses limits that shut out every batch that failed, at the cost of the fewest steps.

No law of memory is assumed. Rows, rows x length, rows x tokens and rows x length x tokens are each
tried as the limit, and together.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fastio.batching.budget import Budget
from fastio.batching.ordering import Floats
from fastio.diagnose.budget.trials import Trial

Limits = dict[str, float]
"""By the names of `Budget`."""

NAMES = ("batch_size", "max_batch_length", "max_batch_cost", "max_batch_tokens")

# A second limit must save this share of the steps to be worth having.
_WORTHWHILE_SAVING = 0.03
_SAMPLED_ROWS = 1 << 16


def budget_of(limits: Mapping[str, float]) -> Budget:
    rows = limits.get("batch_size")
    return Budget(
        batch_size=None if rows is None else int(rows),
        max_batch_length=limits.get("max_batch_length"),
        max_batch_tokens=limits.get("max_batch_tokens"),
        max_batch_cost=limits.get("max_batch_cost"),
    )


def size_by(name: str, trial: Trial) -> float:
    """What the limit `name` bounds, multiplied in the planner's order."""
    return {
        "batch_size": trial.rows,
        "max_batch_length": trial.rows * trial.length,
        "max_batch_tokens": trial.rows * trial.tokens,
        "max_batch_cost": trial.rows * trial.length * trial.tokens,
    }[name]


def fit_limits(trials: Sequence[Trial], lengths: Floats, names: Sequence[str]) -> Limits:
    """`trials` has at least one batch that failed and one that fitted."""
    lengths = lengths[:, :: 1 + lengths.shape[1] // _SAMPLED_ROWS]
    failures = [trial for trial in trials if not trial.fits]
    fitted = {name: [size_by(name, each) for each in trials if each.fits] for name in names}

    def below(name: str, failed_size: float) -> float:
        """The largest size that was seen to fit; the planner needs a positive one."""
        smaller = [size for size in fitted[name] if 0 < size < failed_size]
        return max(smaller, default=max(failed_size / 2, 1e-9))

    def steps(limits: Limits) -> float:
        return float((1 / budget_of(limits).capacity(lengths[0], lengths[-1])).sum())

    def lets_in(limits: Limits, trial: Trial) -> bool:
        return all(size_by(name, trial) <= limit for name, limit in limits.items())

    singles = [
        {name: below(name, smallest)}
        for name in names
        if (smallest := min(size_by(name, trial) for trial in failures)) > 0
    ]
    single = min(singles, key=steps)

    combined = {name: below(name, math.inf) for name in names}
    for failure in failures:
        if lets_in(combined, failure):
            tighter = [
                {**combined, name: below(name, size)}
                for name in names
                if (size := size_by(name, failure)) > 0
            ]
            combined = min(tighter, key=steps)
    if steps(combined) >= (1 - _WORTHWHILE_SAVING) * steps(single):
        return single
    for name in names:
        others = {other: limit for other, limit in combined.items() if other != name}
        is_idle = others and np.isclose(steps(others), steps(combined))
        if is_idle and not any(lets_in(others, failure) for failure in failures):
            combined = others
    return combined

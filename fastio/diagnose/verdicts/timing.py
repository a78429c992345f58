"""Where a run's time went."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastio.diagnose.runs import Floats, Run


@dataclass(frozen=True)
class Timing:
    """The very first step starts workers and compiles kernels, so it is in none of the sums."""

    run: Run

    @cached_property
    def is_timed(self) -> np.ndarray:
        is_timed = np.isfinite(self.run["step_seconds"])
        is_timed[0] = False
        return is_timed

    @cached_property
    def wait(self) -> Floats:
        return self._per_step("wait_seconds")

    @cached_property
    def step(self) -> Floats:
        return self._per_step("step_seconds")

    @cached_property
    def closing_seconds(self) -> float:
        return sum(epoch.closing_seconds for epoch in self.run.epochs[:-1])

    @cached_property
    def wait_seconds(self) -> float:
        return float(self.wait.sum()) + self.closing_seconds

    @cached_property
    def seconds(self) -> float:
        return self.wait_seconds + float(self.step.sum())

    @cached_property
    def gaps(self) -> Floats:
        """From the end of each epoch to the start of the next."""
        gaps = [later.started - one.ended for one, later in pairwise(self.run.epochs)]
        return np.maximum(np.nan_to_num(gaps), 0)

    @cached_property
    def work(self) -> Floats:
        return work_of(self.run)

    @property
    def startup_seconds(self) -> float:
        return float(np.nansum([self.run["wait_seconds"][0], self.run["step_seconds"][0]]))

    @property
    def wait_share(self) -> float:
        return self.share(self.wait_seconds)

    def share(self, seconds: float) -> float:
        return seconds / self.seconds if self.seconds else 0.0

    def _per_step(self, name: str) -> Floats:
        """By the GPU's clock where there is one. A time that is not known counts as typical."""
        on_gpu = self.run[f"gpu_{name}"]
        seconds = np.where(np.isnan(on_gpu), self.run[name], on_gpu)
        seconds[0] = math.nan
        known = seconds[np.isfinite(seconds)]
        seconds[np.isnan(seconds)] = np.median(known) if len(known) else 0.0
        seconds[0] = 0.0
        return seconds


def work_of(run: Run) -> Floats:
    """What each step had to compute: its padded size, else its rows, else 1."""
    for name in ("padded_size", "rows"):
        if (run[name] > 0).all():
            return run[name]
    return np.ones(len(run))


def padding_of(run: Run, steps: slice = slice(None)) -> float | None:
    """The share of padding, if nearly all steps tell theirs."""
    size, padded = run["size"][steps], run["padded_size"][steps]
    is_known = (padded > 0) & (size <= padded)
    if not len(size) or is_known.mean() < 0.9:
        return None
    return float(1 - size[is_known].sum() / padded[is_known].sum())

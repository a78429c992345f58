"""What makes the step itself slow: padding, a fixed cost, or full memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastio.diagnose.runs import Floats, Run
from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.verdicts.switching import bucketing_step
from fastio.diagnose.verdicts.timing import Timing, padding_of
from fastio.diagnose.wording import counted, duration, memory

_NOTABLE_PADDING = 0.15
_NOTABLE_FIXED_SHARE = 0.6
_SMALL_BATCH = 0.6
_MIN_STEPS_OF_A_SIZE = 3
_FULL = 0.9


def judge_padding(run: Run) -> Iterator[Finding]:
    padding = padding_of(run)
    if padding is None or padding < _NOTABLE_PADDING:
        return
    evidence = f"{padding:.0%} of what the model computes on is padding."
    if padding < 1:
        evidence += f" Without it, steps could be up to {1 / (1 - padding):.1f} times as fast."
    advice = _padding_advice(run)
    widths = (run["padded_size"] / run["rows"])[run["rows"] > 0]
    is_fixed = np.isfinite(widths).any() and np.nanmin(widths) > 0.999 * np.nanmax(widths)
    if is_fixed and any(epoch.steps.stop - epoch.steps.start > 1 for epoch in run.epochs):
        evidence += " Every batch is padded to the same length."
        advice = (
            "Pad each batch only to its own longest row. If the model needs a fixed length, as "
            "Whisper does, fill it with several clips: corpus.joined(30)."
        ) + ("" if run.header.get("is_bucketed") else f" {advice}")
    yield Finding(
        kind="padding", headline="Padding wastes the step.", evidence=evidence, advice=advice
    )


def _padding_advice(run: Run) -> str:
    header = run.header
    if not header.get("is_bucketed"):
        if header.get("is_planned"):
            return "Batch similar lengths together, with bucket=True."
        return f"Batch similar lengths together: {bucketing_step(run)}."
    advice = "Each batch holds a large share of the rows, so their lengths differ. Use a smaller "
    advice += "budget" if header.get("has_budget") else "batch_size or a budget (max_batch_seconds)"
    finer = " Also try a smaller pad_to_seconds or pad_to_tokens."
    return f"{advice}, and accumulate gradients.{finer if header.get('rounds_widths') else ''}"


class StepCost(NamedTuple):
    """Median step times at two sizes of batch."""

    size_ratio: float
    small_seconds: float
    large_seconds: float
    is_across_runs: bool

    @property
    def fixed_share(self) -> float:
        """Of the larger step, by the straight line through both."""
        fixed = (self.small_seconds - self.size_ratio * self.large_seconds) / (1 - self.size_ratio)
        return min(max(fixed / self.large_seconds, 0.0), 1.0)


def step_cost(timing: Timing, others: list[Run]) -> StepCost | None:
    """From this run's batches, or else with the latest run of the same data in other batches."""
    work, seconds = _timed(timing)
    if cost := _compare_sizes(work, seconds, is_across_runs=False):
        return cost
    header = timing.run.header
    for other in reversed(others):
        same = ("loader", "dataset", "dataset_rows", "world_size")
        if all(other.header.get(key) == header.get(key) for key in same) and header.get("dataset"):
            other_work, other_seconds = _timed(Timing(other))
            joined = np.concatenate([work, other_work]), np.concatenate([seconds, other_seconds])
            if cost := _compare_sizes(*joined, is_across_runs=True):
                return cost
    return None


def _timed(timing: Timing) -> tuple[Floats, Floats]:
    return timing.work[timing.is_timed], timing.step[timing.is_timed]


def _compare_sizes(work: Floats, seconds: Floats, *, is_across_runs: bool) -> StepCost | None:
    if len(work) < 2 * _MIN_STEPS_OF_A_SIZE:
        return None
    # The size at which most of the work is done, however many small steps there are beside it.
    rising = np.sort(work)
    usual = rising[np.searchsorted(np.cumsum(rising), 0.75 * rising.sum())]
    if is_across_runs:
        usual = rising[-_MIN_STEPS_OF_A_SIZE]
    is_small, is_large = work <= _SMALL_BATCH * usual, work >= 0.9 * usual
    if min(is_small.sum(), is_large.sum()) < _MIN_STEPS_OF_A_SIZE:
        return None
    ratio = float(np.median(work[is_small]) / np.median(work[is_large]))
    small, large = float(np.median(seconds[is_small])), float(np.median(seconds[is_large]))
    return StepCost(ratio, small, large, is_across_runs) if large else None


def judge_fixed_cost(timing: Timing, cost: StepCost | None) -> Iterator[Finding]:
    if cost is None or cost.fixed_share < _NOTABLE_FIXED_SHARE or timing.wait_share > 0.5:
        return
    source = ", comparing with another run in this log" if cost.is_across_runs else ""
    yield Finding(
        kind="fixed_cost",
        headline="Most of a step is a fixed cost, whatever the batch holds.",
        evidence=f"A batch {cost.size_ratio:.0%} as large takes {duration(cost.small_seconds)} "
        f"against {duration(cost.large_seconds)}{source}, so about {cost.fixed_share:.0%} of the "
        "step is fixed.",
        advice="Use larger batches; fastio.find_budget finds the largest that fit. Or cut the "
        "cost: .item() and logging in every step, an unfused optimizer, many small kernels.",
    )


def judge_memory(runs: list[Run]) -> Iterator[Finding]:
    for judge_one in (_gpu_memory, _host_memory):
        for run in runs:
            if finding := judge_one(run, f" on rank {run.rank}" if len(runs) > 1 else ""):
                yield finding
                break


def _gpu_memory(run: Run, where: str) -> Finding | None:
    # Reserved memory proves nothing: torch keeps all that it has ever needed.
    peaks, limits = run["gpu_peak_bytes"], run["gpu_limit_bytes"]
    if np.isnan(peaks).all() or np.isnan(limits).all():
        return None
    peak, limit = np.nanmax(peaks), np.nanmedian(limits)
    retries = np.nansum(run["gpu_alloc_retries"][1:])
    if peak < _FULL * limit and retries < 2:
        return None
    evidence = f"The peak was {memory(peak)} of the {memory(limit)} that this process can get."
    if retries:
        evidence += f" torch had to free its cache and try again {counted(retries, 'time')}."
    advice = "Limit batches by padded size, not rows, so that long ones get smaller: "
    if run.header.get("has_budget"):
        advice = "Lower the budget, or give more headroom to "
    advice += "fastio.find_budget."
    if not run.header.get("expandable_segments"):
        advice += " PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True cuts fragmentation."
    return Finding(
        kind="memory",
        headline=f"GPU memory is at its limit{where}.",
        evidence=evidence,
        advice=advice,
    )


def _host_memory(run: Run, where: str) -> Finding | None:
    used, limits = run["host_used_bytes"], run["host_limit_bytes"]
    if not (is_full := (limits > 0) & (used >= _FULL * limits)).any():
        return None
    step = int(np.where(is_full, used, 0).argmax())
    return Finding(
        kind="memory",
        headline=f"Host memory is at its limit{where}.",
        evidence=f"At step {step}, {memory(used[step])} of {memory(limits[step])} were in use. "
        "That leaves no room to cache files, and the process may swap or be killed.",
        advice="Use fewer workers, a smaller prefetch_factor or smaller batches"
        + (", and keep the cache on disk." if run.header.get("caches_in_memory") else "."),
    )

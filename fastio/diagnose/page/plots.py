"""Which charts a run gets. Long runs are averaged down, so a page's size is bounded."""

from collections.abc import Iterator

import numpy as np

from fastio.diagnose.page import charts
from fastio.diagnose.page.charts import Axis
from fastio.diagnose.runs import Floats, Log, Run
from fastio.diagnose.verdicts.timing import Timing

_MAX_COLUMNS = 400
_MAX_BARS = 60
_MAX_POINTS = 500
_PERCENT = Axis("%", 0.01)
_GIBIBYTES = Axis("GiB", 1 << 30)
_GPU_MEMORY = {
    "GPU peak": "gpu_peak_bytes",
    "GPU reserved": "gpu_reserved_bytes",
    "GPU limit": "gpu_limit_bytes",
    "GPU allocated": "gpu_allocated_bytes",
}


def plots(log: Log, timing: Timing) -> Iterator[str]:
    run = timing.run
    if len(run) < 2:
        return
    parts = {"step": timing.step, "waiting for data": timing.wait}
    yield _over_steps("Time per step", parts)
    yield _epochs(timing)
    if len(log.ranks) > 1:
        yield _ranks([Timing(each) for each in log.ranks])
    if run.stages:
        yield _over_steps("Loader time per batch", run.stages)
    with np.errstate(divide="ignore", invalid="ignore"):
        padding = np.maximum(1 - run["size"] / run["padded_size"], 0)
    yield from _lines("Padding", {"share of the batch": padding}, _PERCENT)
    yield from _memory_by_shape(run)
    sizes = {name: run[column] for name, column in _GPU_MEMORY.items()}
    yield from _lines("Memory", {**sizes, "process": run["resident_bytes"]}, _GIBIBYTES)
    yield from _lines("GPU utilisation", {"NVML": run["gpu_utilization"]}, _PERCENT)


def _time_axis(seconds: float) -> Axis:
    if seconds >= 5400:
        return Axis("hours", 3600)
    return Axis("seconds") if seconds >= 2 else Axis("ms", 1e-3)


def _groups(count: int, most: int) -> np.ndarray:
    """Edges that cut `count` things into nearly equal groups."""
    return np.linspace(0, count, min(count, most) + 1).round().astype(np.int64)


def _means(values: Floats, edges: np.ndarray) -> Floats:
    means: Floats = np.add.reduceat(values, edges[:-1]) / np.diff(edges)
    return means


def _over_steps(title: str, parts: dict[str, Floats]) -> str:
    steps = len(next(iter(parts.values())))
    edges = _groups(steps - 1, _MAX_COLUMNS)
    means = {name: _means(seconds[1:], edges) for name, seconds in parts.items()}
    longest = float(np.sum(list(means.values()), axis=0).max())
    return charts.stacked_areas(title, edges + 1.0, means, _time_axis(longest))


def _epochs(timing: Timing) -> str:
    epochs = timing.run.epochs
    starts = [epoch.steps.start for epoch in epochs]
    closing = np.array([0.0, *(epoch.closing_seconds for epoch in epochs[:-1])])
    parts = {
        "step": np.add.reduceat(timing.step, starts),
        "waiting for data": np.add.reduceat(timing.wait, starts) + closing,
        "before the next": np.append(timing.gaps, 0),
    }
    edges = _groups(len(epochs), _MAX_BARS)
    means = {name: _means(seconds, edges) for name, seconds in parts.items()}
    axis = _time_axis(float(np.sum(list(means.values()), axis=0).max()))
    return charts.stacked_bars("Epochs", [str(edge) for edge in edges[:-1]], means, "epoch", axis)


def _ranks(timings: list[Timing]) -> str:
    steps = np.array([max(len(timing.run) - 1, 1) for timing in timings])
    parts = {
        "step": np.array([timing.step.sum() for timing in timings]) / steps,
        "waiting for data": np.array([timing.wait_seconds for timing in timings]) / steps,
    }
    labels = [str(timing.run.rank) for timing in timings]
    axis = _time_axis(float(parts["step"].max()))
    return charts.stacked_bars("Ranks, per step", labels, parts, "rank", axis)


def _lines(title: str, columns: dict[str, Floats], axis: Axis) -> Iterator[str]:
    series, count = {}, 0
    for name, values in columns.items():
        count = len(values)
        if len(steps := np.flatnonzero(np.isfinite(values))):
            edges = _groups(len(steps), _MAX_COLUMNS)
            series[name] = _means(steps.astype(np.float64), edges), _means(values[steps], edges)
    if series:
        yield charts.lines(title, count, series, axis)


def _memory_by_shape(run: Run) -> Iterator[str]:
    on_gpu = "gpu_peak_bytes" in run.columns
    used, rows = run["gpu_peak_bytes" if on_gpu else "resident_bytes"], run["rows"]
    is_padded = "padded_size" in run.columns
    sizes = run["padded_size"] if is_padded else rows
    steps = np.flatnonzero(np.isfinite(used) & (sizes > 0) & (rows > 0))
    if not len(steps):
        return
    highest = steps[used[steps].argmax()]
    steps = np.union1d(steps[_groups(len(steps), _MAX_POINTS)[:-1]], [highest])
    hints = [f"step {step}: {rows[step]:g} x {sizes[step] / rows[step]:.4g}" for step in steps]
    title = f"{'Peak GPU' if on_gpu else 'Process'} memory against batch shape"
    across = Axis("rows x padded length" if is_padded else "rows")
    yield charts.scatter(title, sizes[steps], used[steps], hints, across, _GIBIBYTES)

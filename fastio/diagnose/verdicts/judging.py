"""Puts the findings about a log together."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastio.diagnose.runs import Floats, Log
from fastio.diagnose.verdicts import spread, steps
from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.verdicts.starvation import judge_waiting
from fastio.diagnose.verdicts.timing import Timing, padding_of
from fastio.diagnose.verdicts.verdict import Verdict
from fastio.diagnose.wording import counted, duration

_MIN_TIMED_STEPS = 5


def judge(log: Log) -> Verdict:
    if not log.ranks:
        return Verdict(findings=(_too_short(0),), totals={"steps": 0, "epochs": 0}, notes=())
    timing = leading_timing(log)
    cost = steps.step_cost(timing, log.others)
    if (timed_steps := int(timing.is_timed.sum())) < _MIN_TIMED_STEPS:
        findings = [_too_short(timed_steps), *steps.judge_memory(log.ranks)]
    else:
        findings = [
            *spread.judge_ranks([Timing(run) for run in log.ranks]),
            *judge_waiting(timing),
            *spread.judge_epochs(timing),
            *steps.judge_padding(timing.run),
            *steps.judge_memory(log.ranks),
            *steps.judge_fixed_cost(timing, cost),
            *spread.judge_gaps(timing),
        ]
    return Verdict(
        findings=tuple(findings), totals=_totals(log, timing), notes=(*_notes(log, timing, cost),)
    )


def leading_timing(log: Log) -> Timing:
    """That of the rank that waits the most, since all ranks go at its pace."""
    return max(map(Timing, log.ranks), key=lambda timing: timing.wait_share)


def _too_short(timed_steps: int) -> Finding:
    return Finding(
        kind="cannot_tell",
        headline="The log cannot tell yet what limits this run.",
        evidence=f"It has {counted(timed_steps, 'whole step')} after the first.",
        advice=f"Record at least {_MIN_TIMED_STEPS}, and three epochs if these are short.",
    )


def _totals(log: Log, timing: Timing) -> dict[str, Any]:
    def over_ranks(name: str, reduce: Callable[[Floats], Any]) -> float | None:
        values = np.concatenate([run[name] for run in log.ranks])
        values = values[np.isfinite(values)]
        return float(reduce(values)) if len(values) else None

    run, step_seconds = timing.run, float(timing.step.sum())
    audio_seconds = over_ranks("audio_seconds", np.sum)
    hits, misses = (over_ranks(name, np.sum) or 0 for name in ("cache_hits", "cache_misses"))
    return {
        "steps": len(run),
        "epochs": len(run.epochs),
        "ranks": len(log.ranks),
        "rows": over_ranks("rows", np.sum),
        "audio_hours": None if audio_seconds is None else audio_seconds / 3600,
        "seconds": timing.seconds,
        "startup_seconds": timing.startup_seconds,
        "between_epochs_seconds": float(timing.gaps.sum()) if len(timing.gaps) else None,
        "wait_share": timing.wait_share if timing.seconds else None,
        "max_speedup": timing.seconds / step_seconds if step_seconds else None,
        "padding": padding_of(run),
        "stage_seconds": {stage: float(each.sum()) for stage, each in run.stages.items()},
        "cache_hit_share": hits / (hits + misses) if hits + misses else None,
        "skipped_rows": int(over_ranks("skipped_rows", np.sum) or 0),
        "gpu_utilization": over_ranks("gpu_utilization", np.mean),
        "gpu_peak_bytes": over_ranks("gpu_peak_bytes", np.max),
        "resident_bytes": over_ranks("resident_bytes", np.max),
        **({"parts": run.parts} if run.parts else {}),
    }


def _notes(log: Log, timing: Timing, cost: steps.StepCost | None) -> Iterator[str]:
    run = timing.run
    if skipped := sum(np.nansum(each["skipped_rows"]) for each in log.ranks):
        yield f"The loader skipped {counted(skipped, 'row')}; fastio inspect shows the bad files."
    first_wait = float(np.nan_to_num(run["wait_seconds"][0]))
    if len(run.epochs) == 1 and timing.share(first_wait) >= 0.1:
        yield (
            f"The first batch took {duration(first_wait)}. One epoch cannot tell whether every "
            "epoch pays that."
        )
    if padding_of(run) is None:
        yield "The batches have no lengths or mask. If they are padded, pass sizes= to monitor."
    if cost is None:
        yield (
            "The batches are too alike to tell a fixed cost per step. To find out, also log a few "
            "steps at half the batch size to the same file."
        )
    if "gpu_peak_bytes" in run.columns and "gpu_utilization" not in run.columns:
        yield "GPU utilisation could not be read; it needs: pip install nvidia-ml-py"
    if np.isnan(run.epochs[-1].ended):
        yield "The last epoch has no end: the run is still going, or was killed."
    if (world_size := run.header.get("world_size") or 1) > 1:
        yield (
            f"The logs of {len(log.ranks)} of {world_size:g} ranks were found. Rows and audio are "
            f"their sum; times are those of rank {run.rank}, which waits the most."
        )
    if log.others:
        yield f"This is run {log.number} of {len(log.others) + 1} in the log; --run picks another."
    if log.damaged_lines:
        yield f"{counted(log.damaged_lines, 'damaged line')} of the log could not be read."

"""Whether the loop waits for data, and for what."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastio.diagnose.runs import Floats, Run
from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.verdicts.timing import Timing
from fastio.diagnose.wording import counted, duration

NOTABLE_SHARE = 0.1

_STORAGE_STAGES = ("open", "read")
_BUSY, _BLOCKED = 0.6, 0.4


class Cause(NamedTuple):
    kind: str
    evidence: str


_HEADLINES = {
    "storage": "The loop is starved by storage.",
    "decoding": "The loop is starved by decoding and other CPU work in the loader.",
    "transfer": "The loop is starved by copying batches to the device.",
    "starved": "The loop waits for data, but the log cannot tell why.",
}


def judge_waiting(timing: Timing) -> Iterator[Finding]:
    restarts = _restart_seconds(timing)
    waits = timing.wait - restarts
    lost_to_restarts = float(restarts.sum()) + timing.closing_seconds
    # One hiccup says nothing about a loader, so the longest wait alone never decides.
    lasting = float(waits.sum() - waits.max())
    steady_restarts = lost_to_restarts
    if len(epochs := timing.run.epochs) > 2:
        usual = np.median([restarts[epoch.steps.start] for epoch in epochs[1:]])
        steady_restarts = float(usual) * (len(epochs) - 1) + timing.closing_seconds

    has_restarts = timing.share(steady_restarts) >= NOTABLE_SHARE
    is_starved = timing.share(lasting) >= NOTABLE_SHARE
    if timing.share(steady_restarts + lasting) >= NOTABLE_SHARE:
        has_restarts |= steady_restarts > lasting
        is_starved |= not has_restarts
    findings = []
    if has_restarts:
        findings.append((lost_to_restarts, _restarts(timing, restarts, lost_to_restarts)))
    if is_starved:
        findings.append((float(waits.sum()), _starved(timing, waits)))
    for _, finding in sorted(findings, key=lambda pair: -pair[0]):
        yield finding
    if not findings:
        yield _one_stall(timing) if timing.wait_share >= NOTABLE_SHARE else _not_the_loader(timing)


def cause_of(run: Run, waits: Floats) -> Cause:
    """What the loader was doing while the loop waited so long in each step."""
    if cause := _cause_from_stages(run, waits):
        return cause
    if _times_its_building(run):
        return Cause(
            "starved",
            "The loader's own stages explain under half of it, which leaves a transform or "
            "collate_fn, the sampler, or Python code that holds the GIL.",
        )
    workers = run.header.get("workers") or 0
    own, theirs = _mean(run["busy"], waits), _mean(_workers_busy(run), waits)
    if own >= _BUSY:
        return Cause("decoding", f"The training process needed a CPU for {own:.0%} of that time.")
    if workers and math.isnan(theirs):
        return Cause("starved", "The CPU use of its workers could not be read.")
    busy, who = (theirs, "its workers") if workers else (own, "the loader")
    evidence = f"Meanwhile {who} needed a CPU for {busy:.0%} of the time"
    if busy >= _BUSY:
        return Cause("decoding", f"{evidence}.")
    if busy <= _BLOCKED and (workers or run.header.get("is_dataloader")):
        return Cause("storage", f"{evidence}, and spent the rest blocked, as in reading.")
    if busy <= _BLOCKED:
        return Cause("starved", f"{evidence}, and spent the rest on storage or another process.")
    if math.isnan(busy):
        return Cause("starved", "The loader's CPU use is not in the log.")
    return Cause("starved", f"{evidence}, so both storage and CPU work may count.")


def _times_its_building(run: Run) -> bool:
    """With a foreign dataset, a fastio Loader can time only the transfer."""
    return bool(run.stages.keys() - {"transfer"})


def _cause_from_stages(run: Run, waits: Floats) -> Cause | None:
    # A slow batch that was built in time delayed nothing, so each counts by its wait.
    stages = run.stages
    built = np.sum(list(stages.values()), axis=0)
    if np.minimum(built, waits).sum() <= 0.5 * waits.sum():
        return None
    weights = waits / np.maximum(built, 1e-9)
    blame = {stage: float((seconds * weights).sum()) for stage, seconds in stages.items()}
    total = sum(blame.values()) or 1.0
    kinds = {"storage": 0.0, "decoding": 0.0, "transfer": 0.0}
    for stage, seconds in blame.items():
        other = "transfer" if stage == "transfer" else "decoding"
        kinds["storage" if stage in _STORAGE_STAGES else other] += seconds
    shares = ", ".join(
        f"{stage} {blame[stage] / total:.0%}"
        for stage in sorted(blame, key=blame.__getitem__, reverse=True)
        if blame[stage] >= 0.01 * total
    )
    return Cause(max(kinds, key=kinds.__getitem__), f"The late batches spent it in: {shares}.")


def _workers_busy(run: Run) -> Floats:
    """A sample describes all the steps since the one before."""
    samples = run["workers_busy"]
    filled = np.full(len(run), math.nan)
    for epoch in run.epochs:
        own = samples[epoch.steps]
        taken = np.flatnonzero(np.isfinite(own))
        if len(taken):
            following = np.searchsorted(taken, np.arange(len(own)))
            filled[epoch.steps] = own[taken[np.minimum(following, len(taken) - 1)]]
    return filled


def _mean(values: Floats, weights: Floats) -> float:
    is_known = np.isfinite(values)
    total = weights[is_known].sum()
    return float((values * weights)[is_known].sum() / total) if total else math.nan


def _restart_seconds(timing: Timing) -> Floats:
    """For the first step of each later epoch, its wait beyond that of the steps after it."""
    seconds = np.zeros(len(timing.wait))
    for epoch in timing.run.epochs[1:]:
        first, *rest = timing.wait[epoch.steps]
        seconds[epoch.steps.start] = max(first - (np.mean(rest) if rest else 0), 0)
    # Without workers nothing starts, and a loader is simply as slow as its first batches.
    header = timing.run.header
    return seconds * 0 if header.get("is_dataloader") and not header.get("workers") else seconds


def _restarts(timing: Timing, restarts: Floats, lost_seconds: float) -> Finding:
    run, count = timing.run, len(timing.run.epochs) - 1
    header, cause = run.header, cause_of(run, restarts)
    evidence = (
        f"Each new epoch costs {duration(lost_seconds / count)} before its first batch, "
        f"{timing.share(lost_seconds):.0%} of the time, and has only "
        f"{counted(len(run) / len(run.epochs), 'step')} to spread it over."
    )
    if header.get("is_fastio") and _times_its_building(run):
        headline = "The loop is starved at the start of each epoch."
        advice = (
            "Keep one Loader for all epochs, let it plan the batches, and finish each epoch: it "
            "then prefetches into the next."
        )
    elif header.get("workers") and not header.get("persistent_workers"):
        headline = "The loop is starved by worker restarts."
        advice = (
            f"Its {counted(header['workers'], 'worker')} start anew in every epoch. Set "
            "persistent_workers=True, or use fastio.Loader, which prefetches across epochs."
        )
    else:
        headline = "The loop is starved at the start of each epoch, when nothing is prefetched."
        advice = "Use fastio.Loader, which prefetches across epochs, or make epochs longer."
    if cause.kind == "storage":
        advice += " The first batches also wait for storage: keep a corpus this small in memory."
    return Finding(
        kind="restarts", headline=headline, evidence=f"{evidence} {cause.evidence}", advice=advice
    )


def _starved(timing: Timing, waits: Floats) -> Finding:
    cause = cause_of(timing.run, waits)
    seconds = float(waits.sum())
    evidence = (
        f"It waits for {timing.share(seconds):.0%} of the time, "
        f"{duration(seconds / (len(waits) - 1))} a step. {cause.evidence}"
    )
    return Finding(
        kind=cause.kind,
        headline=_HEADLINES[cause.kind],
        evidence=evidence,
        advice=_advice(cause.kind, timing.run),
    )


def _advice(kind: str, run: Run) -> str:
    workers, cores = run.header.get("workers") or 0, run.header.get("cores") or 0
    if kind == "storage":
        return (
            "Copy the corpus to a local disk, or cache it: SpeechDataset(cache=FOLDER) or "
            'cache="memory". More workers than cores also hide slow reads.'
        )
    if kind == "transfer":
        return "Set pin_memory=True, and leave out of the batch what the step does not use."
    if kind == "starved":
        if _times_its_building(run):
            return "Time your transform and collate_fn; move heavy work in them to the GPU."
        return "Run it on a local copy of the data: if the wait goes, it was storage."
    more = f"Raise num_workers from {workers:g} towards {cores:g}. " if workers < cores else ""
    if _times_its_building(run):
        return f"{more}Compute the features once, with cache=FOLDER or fastio precompute."
    return f"{more}Use fastio.SpeechDataset for speech, or fastio.cached for any other dataset."


def _one_stall(timing: Timing) -> Finding:
    step = int(timing.wait.argmax())
    return Finding(
        kind="cannot_tell",
        headline="The log cannot tell yet whether the loader is too slow.",
        evidence=f"The loop waited for {timing.wait_share:.0%} of the time, but only because of "
        f"isolated stalls; the longest, {duration(timing.wait[step])}, came at step {step}.",
        advice="Record a longer run, to see whether they recur.",
    )


def _not_the_loader(timing: Timing) -> Finding:
    steps = len(timing.run) - 1
    return Finding(
        kind="not_the_loader",
        headline="The loader is not the bottleneck.",
        evidence=f"The loop waits for {timing.wait_share:.1%} of the time: "
        f"{duration(timing.wait_seconds / steps)} for a batch, and "
        f"{duration(timing.step.sum() / steps)} for the step.",
        advice="Look for speed in the step itself, for example with torch.profiler.",
    )

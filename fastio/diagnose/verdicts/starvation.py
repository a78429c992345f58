"""Whether the loop waits for data."""

from collections.abc import Iterator

import numpy as np

from fastio.diagnose.runs import Floats
from fastio.diagnose.verdicts.causes import advice_for, cause_of, times_its_building
from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.verdicts.switching import is_speech
from fastio.diagnose.verdicts.timing import Timing
from fastio.diagnose.wording import counted, duration

NOTABLE_SHARE = 0.1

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
    # Only a SpeechDataset is read before its epoch has begun.
    remedy = "use fastio.Loader" + ("" if is_speech(run) else " over a SpeechDataset")
    if header.get("is_fastio") and (is_speech(run) or times_its_building(run)):
        headline = "The loop is starved at the start of each epoch."
        plan = "" if header.get("is_planned") else " let it plan the batches,"
        advice = (
            f"Keep one Loader for all epochs,{plan} and finish each epoch: it then prefetches into "
            "the next."
        )
    elif header.get("workers") and not (
        header.get("persistent_workers") or header.get("uses_threads")
    ):
        headline = "The loop is starved by worker restarts."
        advice = (
            f"Its {counted(header['workers'], 'worker')} start anew in every epoch. Set "
            f"persistent_workers=True, or {remedy}, which prefetches across epochs."
        )
    else:
        headline = "The loop is starved at the start of each epoch, when nothing is prefetched."
        advice = f"Make epochs longer, or {remedy}, which prefetches across epochs."
    if cause.kind == "storage" and not header.get("caches_in_memory"):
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
        advice=advice_for(cause, timing.run),
    )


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

"""Epochs and ranks that are slower than the others."""

from collections.abc import Iterator

import numpy as np

from fastio.diagnose.verdicts.causes import cause_of
from fastio.diagnose.verdicts.finding import Finding
from fastio.diagnose.verdicts.starvation import NOTABLE_SHARE
from fastio.diagnose.verdicts.timing import Timing
from fastio.diagnose.wording import duration

_SLOW_EPOCH_RATIO = 1.4
_SLOW_RANK_RATIO = 1.3
_NOTABLE_GAP_SHARE = 0.25
# Differences below this are within what any busy machine causes.
_NOTABLE_SECONDS = 1.0

_PARTS = {"storage": "waiting for storage", "decoding": "waiting for decoding"}


def judge_epochs(timing: Timing) -> Iterator[Finding]:
    run = timing.run
    spans = [slice(max(epoch.steps.start, 1), epoch.steps.stop) for epoch in run.epochs]
    counts = np.array([span.stop - span.start for span in spans])
    # A look at the first batch, or an epoch that has only begun, is mostly its start.
    numbers = np.flatnonzero(counts >= max(counts.max() / 2, 1))
    if len(numbers) < 2:
        return
    wait, step, work = (
        np.array([values[spans[number]].mean() for number in numbers])
        for values in (timing.wait, timing.step, timing.work)
    )
    if numbers[0] == 0:  # It lacks its first step, so it is lent the quickest start of the others.
        wait[0] += min(timing.wait[spans[number].start] / counts[number] for number in numbers[1:])
    seconds = wait + step
    usual = np.argsort(seconds)[(len(numbers) - 1) // 4]
    ratios = seconds / max(seconds[usual], 1e-9) / np.maximum(work / work[usual], 1)
    extra = (seconds - seconds[usual]) * counts[numbers]
    slow = np.flatnonzero((ratios >= _SLOW_EPOCH_RATIO) & (extra >= _NOTABLE_SECONDS))
    if not len(slow):
        return
    worst = slow[ratios[slow].argmax()]
    evidence = (
        f"Against epoch {numbers[usual]}, each step waited {duration(wait[worst])} instead of "
        f"{duration(wait[usual])}, and computed for {duration(step[worst])} instead of "
        f"{duration(step[usual])}."
    )
    if len(slow) > 1:
        evidence = f"{len(slow)} of {len(numbers)} epochs are slow. {evidence}"
    if wait[worst] - wait[usual] > step[worst] - step[usual]:
        waits = np.zeros(len(run))
        waits[spans[numbers[worst]]] = timing.wait[spans[numbers[worst]]]
        cause = cause_of(run, waits)
        part, evidence = _PARTS.get(cause.kind, "waiting for data"), f"{evidence} {cause.evidence}"
        advice = "Other jobs probably share the storage or the cores."
        if not run.uses_cache:
            advice += " Copy or cache the corpus to a local disk once."
        if numbers[slow].tolist() == [0]:
            advice = "Only the first epoch was slow, as is usual while caches fill."
    else:
        part = "the step"
        advice = "Check for another job on this device, throttling, or validation inside the loop."
    yield Finding(
        kind="slow_epoch",
        headline=f"Epoch {numbers[worst]} was {ratios[worst]:.1f} times as slow, in {part}.",
        evidence=evidence,
        advice=advice,
    )


def judge_gaps(timing: Timing) -> Iterator[Finding]:
    gaps = timing.gaps
    if len(gaps) < 2:
        return
    usual = float(np.median(gaps))
    share = usual * len(gaps) / (timing.seconds + gaps.sum() or 1)
    if share >= _NOTABLE_GAP_SHARE and usual >= _NOTABLE_SECONDS:
        yield Finding(
            kind="between_epochs",
            headline="Much of the run passes between epochs.",
            evidence=f"{duration(usual)} go by from the end of an epoch to the start of the next, "
            f"{share:.0%} of the whole.",
            advice="Validate and save checkpoints every so many steps, not after each epoch.",
        )


def judge_ranks(timings: list[Timing]) -> Iterator[Finding]:
    """Ranks meet in every step, so one's wait for data shows as longer steps on all the others."""
    timings = [timing for timing in timings if len(timing.run) > 1]
    if len(timings) < 2:
        return
    wait = np.array([timing.wait_seconds / (len(timing.run) - 1) for timing in timings])
    step = np.array([timing.step[1:].mean() for timing in timings])
    late, slow = int(wait.argmax()), int(step.argmax())
    usual_wait, usual_step = np.median(np.delete(wait, late)), np.median(np.delete(step, slow))
    if wait[late] - usual_wait > max(NOTABLE_SHARE * (wait[late] + step[late]), usual_wait / 2):
        cause = cause_of(timings[late].run, timings[late].wait)
        yield Finding(
            kind="straggler",
            headline=f"Rank {timings[late].run.rank} holds up the others, waiting for data.",
            evidence=f"It waits {duration(wait[late])} a step, and they {duration(usual_wait)}. "
            f"{cause.evidence}",
            advice="Compare its machine's disk, network and free cores with the others'.",
        )
    elif (wait + step)[slow] > _SLOW_RANK_RATIO * (usual_wait + usual_step):
        yield Finding(
            kind="straggler",
            headline=f"Rank {timings[slow].run.rank} has slower steps than the others.",
            evidence=f"Its step takes {duration(step[slow])}, and theirs {duration(usual_step)}.",
            advice="Check whether it gets larger batches, does extra work, or shares its device.",
        )

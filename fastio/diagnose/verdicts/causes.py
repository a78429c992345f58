"""What the loader was doing while the loop waited, and what would shorten that."""

import math
from typing import NamedTuple

import numpy as np

from fastio.diagnose.runs import Floats, Run
from fastio.diagnose.verdicts.switching import next_step

_STORAGE_STAGES = ("open", "read", "write")
_BUSY, _BLOCKED = 0.6, 0.4


class Cause(NamedTuple):
    kind: str
    evidence: str
    stage: str | None = None
    """The slowest of a fastio Loader's stages."""


def cause_of(run: Run, waits: Floats) -> Cause:
    """What the loader was doing while the loop waited so long in each step."""
    if cause := _cause_from_stages(run, waits):
        return cause
    if times_its_building(run):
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
    if run.header.get("uses_threads") and busy * workers >= _BUSY:  # Together they fill a core.
        return Cause("starved", f"{evidence}, and spent the rest on storage or on Python's GIL.")
    if busy <= _BLOCKED and (workers or run.header.get("is_dataloader")):
        return Cause("storage", f"{evidence}, and spent the rest blocked, as in reading.")
    if busy <= _BLOCKED:
        return Cause("starved", f"{evidence}, and spent the rest on storage or another process.")
    if math.isnan(busy):
        return Cause("starved", "The loader's CPU use is not in the log.")
    return Cause("starved", f"{evidence}, so both storage and CPU work may count.")


def times_its_building(run: Run) -> bool:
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
    slowest = sorted(blame, key=blame.__getitem__, reverse=True)
    shares = ", ".join(
        f"{stage} {blame[stage] / total:.0%}" for stage in slowest if blame[stage] >= 0.01 * total
    )
    kind = max(kinds, key=kinds.__getitem__)
    return Cause(kind, f"The late batches spent it in: {shares}.", slowest[0])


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


def advice_for(cause: Cause, run: Run) -> str:
    if cause.kind == "storage":
        return _storage_advice(cause, run)
    if cause.kind == "transfer":
        halve = ", and halve the features with feature_dtype=torch.bfloat16"
        halve = "" if run.header.get("has_half_features") else halve
        return f"Leave out of the batch what the step does not use{halve}."
    if cause.kind == "starved":
        if times_its_building(run):
            return "Time your transform and collate_fn; move heavy work in them to the GPU."
        local = "Run it on a local copy of the data: if the wait goes, it was storage."
        return f"{local} If it stays: {next_step(run)}" if run.header.get("uses_threads") else local
    more = _more_workers(run)
    if cause.stage == "augment":
        return f"{more}Use fewer transforms, or give the costly ones a lower p."
    if cause.stage == "decode" and run.header.get("lacks_libopus"):
        from fastio.audio.decoders import OPUS_ADVICE

        return f"{more}{OPUS_ADVICE}"
    if _is_cache_filling(run):
        return f"{more}The cache is still filling; judge the epochs after that."
    if run.uses_cache:
        return f"{more}The cache is in use, so what is left needs more cores."
    if times_its_building(run):
        return f"{more}Compute the features once, with cache=FOLDER or fastio precompute."
    return f"{more}{next_step(run)}"


def _storage_advice(cause: Cause, run: Run) -> str:
    if _is_cache_filling(run) and cause.stage != "write":
        return "The cache is still filling. More workers than cores hide the slow reads meanwhile."
    if run.header.get("caches_in_memory"):
        return "Rows outside the memory cache are slow; use a cache folder on a local disk."
    if run.uses_cache or cause.stage == "write":
        return 'Put the cache on a faster, local disk, or use cache="memory".'
    return (
        "Copy the corpus to a local disk, or cache it: SpeechDataset(cache=FOLDER) or "
        'cache="memory". More workers than cores also hide slow reads.'
    )


def _is_cache_filling(run: Run) -> bool:
    return run.uses_cache and bool(np.nansum(run["cache_hits"]) <= np.nansum(run["cache_misses"]))


def _more_workers(run: Run) -> str:
    workers = run.header.get("workers") or 0
    cores = (run.header.get("cores") or 0) // (run.header.get("local_ranks") or 1)
    return f"Raise num_workers from {workers:g} towards {cores:g}. " if workers < cores else ""

"""`find_budget`."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastio.batching.ordering import Floats
from fastio.batching.ranks import resolve_ranks
from fastio.dataset.speech_view import SpeechView
from fastio.diagnose.budget.batches import TrialBatches
from fastio.diagnose.budget.fitting import NAMES
from fastio.diagnose.budget.pack_search import PackSearch
from fastio.diagnose.budget.protection import gradient_buckets, protecting
from fastio.diagnose.budget.search import Search
from fastio.diagnose.budget.trials import Runner, Trial, reset_peaks
from fastio.diagnose.wording import aligned, duration, memory
from fastio.errors import FastioWarning, SettingError
from fastio.loader import Loader
from fastio.loader.device import gpu
from fastio.pipeline.outputs import ShapeOptions


class FoundLimits(dict[str, Any]):
    """Keywords for `Loader`, which `json.dump` can save. `trials` has every step that was tried."""

    trials: Sequence[Trial] = ()
    _sweep: Sequence[Trial] = ()

    def table(self) -> str:
        """Throughput and peak memory against batch size, for rows of a typical length."""
        rows = [["rows", "step", "rows/s", "peak memory"]]
        for trial in self._sweep:
            cells = ["-", "-", "does not fit"]
            if trial.seconds is not None:
                speed = f"{trial.rows / max(trial.seconds, 1e-9):,.1f}"
                peak = memory(trial.peak_bytes) if trial.peak_bytes else "unknown"
                cells = [duration(trial.seconds), speed, peak]
            rows.append([f"{trial.rows:,}", *cells])
        return "\n".join(aligned(rows))


def find_budget(
    step: Callable[[Any], object],
    dataset: Any,
    *,
    protect: Iterable[Any] | None = None,
    headroom: float = 0.05,
    ddp: bool = True,
    **loader_options: Any,
) -> FoundLimits:
    """The largest limits under which `step` survives the worst batch of every bucket.

    `step` really runs, some 20 to 200 times. Whatever it changes that is not in `protect` stays
    changed.

    Args:
        step: A whole training step on one batch: forward, backward and the optimizer's step.
        dataset: As for `Loader`.
        protect: The model, optimizer, scheduler, gradient scaler and anything else with a
            `state_dict`. They are copied to host memory and restored afterwards, also after an
            error. Leaving it out warns; `protect=()` says that nothing needs it.
        headroom: The share to stay below what was seen to fit, for fragmentation.
        ddp: Whether to keep room for DistributedDataParallel's copies of the gradients of models
            and optimizers in `protect`. Training on one GPU needs none.
        loader_options: Those that training will give `Loader`. A `batch_size` or budget among
            them is an upper bound, and the result replaces it.

    Example:
        >>> limits = find_budget(train_step, dataset, protect=[model, optimizer], device="cuda")
        >>> loader = Loader(dataset, shuffle=True, device="cuda", **limits)
    """
    if not 0 <= headroom < 1:
        raise SettingError(f"headroom must be from 0 to under 1, got {headroom!r}")
    if protect is None:
        _warn(
            "find_budget is about to run real training steps on repeated rows. Pass "
            "protect=[model, optimizer, scheduler] to have them restored, or protect=() if you "
            "will build them anew; otherwise training starts from the changed weights"
        )
    if resolve_ranks()[1] > 1:
        _warn(
            "find_budget may give each rank other limits, and a step that runs out of memory "
            "leaves the other ranks waiting; run it in a single process and save the result"
        )
    options = {name: value for name, value in loader_options.items() if value is not None}
    if callable(measure := options.get("lengths")):
        options["lengths"] = [measure(dataset[index]) for index in range(len(dataset))]
    speech = SpeechView.of(dataset)
    _check_options(dataset, options, is_planned=bool(speech) or "lengths" in options)
    loader = Loader(dataset, **options)  # It refuses now what it would refuse in training.
    shape = ShapeOptions(**{name: vars(loader)[name] for name in vars(ShapeOptions())})
    multiple = shape.pad_to_tokens
    speech = speech and speech.for_loading(
        replace(shape, pad_to_tokens=None) if loader.pack else shape
    )
    lengths = _lengths(dataset, speech, options)
    length_name = "max_batch_length" if "lengths" in options else "max_batch_seconds"
    keywords = {name: length_name if name == "max_batch_length" else name for name in NAMES}
    given = {name: options[key] for name, key in keywords.items() if key in options}

    runner = Runner(step, TrialBatches(dataset, speech, options), lengths)
    shuffle = options.get("shuffle") is not False
    search: Search | PackSearch
    if loader.pack:
        search = PackSearch(runner, lengths, given, multiple=multiple or 1, headroom=headroom)
    else:
        search = Search(runner, lengths, given, shuffle=shuffle, headroom=headroom)
    protected = [protect] if hasattr(protect, "state_dict") else list(protect or ())
    with gpu.made_current(gpu.gpu_for(loader.device, pins=False)):
        with protecting(protected):
            reserved = gradient_buckets(protected) if ddp else []
            try:
                limits = search.run()
            finally:
                reserved.clear()
        runner.release_memory()
        reset_peaks()  # Or a monitor would take the trials' peak for that of training.
    if runner.was_stopped_by_host:
        _warn("the limits keep within host memory; larger batches were not tried")
    elif not given and all(trial.fits for trial in runner.trials):
        _warn("the whole dataset fits in one batch, so memory sets no limit")
    found = FoundLimits({keywords[name]: limit for name, limit in limits.items()})
    found.trials, found._sweep = runner.trials, search.sweep
    return found


def _warn(message: str) -> None:
    warnings.warn(message, FastioWarning, stacklevel=3)


def _check_options(dataset: Any, options: Mapping[str, Any], *, is_planned: bool) -> None:
    if samplers := options.keys() & {"sampler", "batch_sampler"}:
        raise SettingError(f"find_budget chooses the batches, so it takes no {samplers.pop()}")
    if options.get("pack") and not is_planned:
        raise SettingError(
            "find_budget needs the rows' lengths in order to pack them; pass lengths"
        )
    if is_planned and options.get("drop_last"):
        raise SettingError("drop_last=True cannot be honoured with a budget; remove it")
    if not (hasattr(dataset, "__len__") and len(dataset)):
        raise SettingError("find_budget needs a map-style dataset with at least one row")


def _lengths(dataset: Any, speech: SpeechView | None, options: Mapping[str, Any]) -> Floats:
    """`[columns, rows]`, as a Loader plans with them."""
    if "lengths" in options:
        lengths = np.asarray(options["lengths"], np.float64)
    elif speech:
        has_tokens = all(part.token_counts is not None for part in speech.parts)
        lengths = speech.lengths(with_tokens=has_tokens)
    else:
        lengths = np.ones(len(dataset))
    return np.ascontiguousarray(np.atleast_2d(lengths.T))

"""`on_error="skip"`: counts bad rows, stops a run that is mostly bad, and keeps every step."""

import logging
from collections.abc import Callable, Mapping, Sequence

from fastio.batching import IndexBatch
from fastio.dataset.items import SpeechItems
from fastio.dataset.randomness import Spares
from fastio.errors import FastioError
from fastio.pipeline import Batch, Clips, Pipeline

_logger = logging.getLogger("fastio")

# The failure limit is a share of at least this many loads, so a bad start does not end a run.
_FEWEST_LOADS = 1000
_SUBSTITUTE_TRIES = 64
_GOLDEN_STEP = 2654435761  # A prime: successive multiples visit every row, far apart.


class SkipLog:
    """The bad rows of one dataset in this process."""

    def __init__(self, row_count: int, max_skipped_fraction: float) -> None:
        self.causes: dict[int, str] = {}
        self._fewest_loads = min(row_count, _FEWEST_LOADS)
        self._max_fraction = max_skipped_fraction
        self._loads = 0
        self._failures = 0

    def record(self, loads: int, failures: Mapping[int, FastioError], *, counted: bool) -> None:
        for row, error in failures.items():
            cause = str(error)
            if self.causes.setdefault(row, cause) is cause:
                _logger.warning("skipping row %d: %s", row, cause)
        if not counted:
            return
        self._loads += loads
        self._failures += len(failures)
        if failures and self._failures > self._max_fraction * max(self._loads, self._fewest_loads):
            last = [*failures.values()][-1]
            raise FastioError(
                f"{self._failures} of the {self._loads} rows loaded so far were bad, which is over "
                f"max_skipped_fraction={self._max_fraction:g}. The latest: {last}"
            ) from last


def run_redrawing(pipeline: Pipeline, clips_after: Callable[[Sequence[int]], Clips]) -> Batch:
    """A bad reference must not cost a good row, so the batch is built again with another.

    `clips_after` takes the number of bad references that each row has had, or nothing at first.
    """
    clips = clips_after(())
    batch, redraws = pipeline.run(clips), [0] * len(clips.rows)
    while batch.bad_references:
        for position in set(batch.bad_references):
            redraws[position] += 1
        tried, clips = clips.references, clips_after(redraws)
        if not tried or not clips.references or clips.references.rows == tried.rows:
            break
        batch = pipeline.run(clips)
    return batch


def build_or_substitute(
    build: Callable[..., SpeechItems], indices: Sequence[int], spares: Spares
) -> SpeechItems:
    """The batch or, if all its rows are bad, a good one of `spares`, so that ranks stay in step."""
    items = build(indices)
    if items:
        return items
    for attempt in range(1, min(_SUBSTITUTE_TRIES, len(spares)) + 1):
        rows = [int(spares[(indices[0] + attempt * _GOLDEN_STEP) % len(spares)])]
        if isinstance(indices, IndexBatch):
            rows = IndexBatch(rows, epoch=indices.epoch, seed=indices.seed)
        if substitute := build(rows, counted=False):
            substitute.facts.skipped_rows = items.facts.skipped_rows
            substitute.facts.substitutes = 1
            return substitute
    raise FastioError(
        f"rows {list(indices)[:8]} are bad, and so is every substitute that was tried; the causes "
        "are in the log and in the dataset's skipped_rows. Is the storage still there?"
    )

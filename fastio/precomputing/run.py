"""Follows one shard's rows through `precompute`: which are computed, and which are skipped."""

import shutil
import sys
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio.cache.catalogue import SKIPPED
from fastio.cache.sizes import size_text
from fastio.dataset import SpeechDataset
from fastio.dataset.row_cache import RowCache
from fastio.errors import CacheError, FastioError
from fastio.precomputing.filling import Outcomes, Work, fill_on_ray
from fastio.precomputing.model_work import ModelWork
from fastio.precomputing.request import Rows

_SAMPLE_ROWS = 64
_SMALLEST_SAMPLE_STEP = 5
_FEWEST_JUDGED_ROWS = 1000


@dataclass
class Run:
    dataset: SpeechDataset
    cache: RowCache
    rows: Rows
    max_skipped: float
    jobs: int | None
    ray: str | None
    is_shown: bool
    missing: Rows = field(default_factory=lambda: np.zeros(0, np.int64))
    """The rows that lacked something."""
    skipped: dict[int, str] = field(default_factory=dict)
    size_bytes: int = 0
    _judged: int = 0

    def begin(self, model: ModelWork) -> None:
        """Has one row stored, which shows the outputs' names before the long part starts."""
        self.missing = self.rows[model.lacks(self.rows)]
        if not len(model.stored_rows()):
            try:
                list(self._outcomes(model, np.array([model.first_good_row(self.rows)])))
            finally:
                model.stores.finish_writing()
            model.stores.refresh(force=True)

    def complete(self, work: Work) -> None:
        """Stores what the rows lack, but for those that have been skipped."""
        rows = np.setdiff1d(self.rows, list(self.skipped))
        missing = rows[work.lacks(rows)]
        self.missing = np.union1d(self.missing, missing)
        self._judged = len(self.rows) - len(missing)
        try:
            if self.ray and work.runs_a_model:  # This machine may lack the model's device.
                rest = missing
            else:
                # A few rows from all over tell the size, with the encodings that they need.
                sample = missing[:: max(len(missing) // _SAMPLE_ROWS, _SMALLEST_SAMPLE_STEP)]
                self._follow(work.fill(sample, self.jobs or usable_cores()), 0, shown=False)
                self._check_space(work, sample, rest := np.setdiff1d(missing, sample))
            self._follow(self._outcomes(work, rest), len(rest), shown=self.is_shown)
        finally:
            work.dataset.release_buffers()
            work.stores.finish_writing()
            self.cache.stores.finish_writing()
        self._require_done(work, rows)
        self.size_bytes += work.size_bytes(rows)

    def _outcomes(self, work: Work, rows: Rows) -> Outcomes:
        if self.ray and len(rows):
            yield from fill_on_ray(work, rows, self.jobs or 1, self.ray)
        elif len(rows):
            yield from work.fill(rows, self.jobs or usable_cores())

    def _follow(self, outcomes: Outcomes, total: int, *, shown: bool) -> None:
        with closing(outcomes), progress_bar("Computing", total, shown=shown) as advance:
            for count, failures in outcomes:
                self._judged += count
                for row in sorted(failures):
                    self._skip(row, failures[row])
                advance(count)

    def _skip(self, row: int, error: FastioError) -> None:
        if self.dataset.on_error == "raise":
            raise error
        self.skipped[row] = str(error)
        fewest = min(len(self.dataset), _FEWEST_JUDGED_ROWS)
        if len(self.skipped) > self.max_skipped * max(self._judged, fewest):
            raise FastioError(
                f"{len(self.skipped)} of {self._judged} rows so far were bad, which is over "
                f"max_skipped_fraction={self.max_skipped:g}. The latest: {error}"
            ) from error
        store, keys = self.cache.stores[SKIPPED], self.cache.keys
        cause = str(error).encode("utf-8", "surrogateescape")
        if store.read(keys, [row])[0] != [bytearray(cause)]:
            store.add(keys[row].tolist(), 0, cause)

    def _check_space(self, work: Work, sample: Rows, rest: Rows) -> None:
        if not len(rest):
            return
        stated, folder = self.dataset.corpus.table.column("duration"), work.stores.folder
        is_stated = np.isfinite(stated[sample]).all() and np.isfinite(stated[rest]).all()
        weights = stated if is_stated else np.ones(len(stated))
        needed = work.size_bytes(sample) * weights[rest].sum() / (weights[sample].sum() or 1)
        free = shutil.disk_usage(folder or "").free
        estimate = f"{len(rest):,} rows need about {size_text(needed)}"
        if needed > free:
            halving = "have fn give" if work.runs_a_model else "halve the features with"
            raise CacheError(
                f"{estimate}, but {folder} has {size_text(free)} free. Make room, choose another "
                f"folder, or {halving} float16"
            )
        if self.is_shown:
            print(f"{estimate}; {size_text(free)} are free", file=sys.stderr)

    def _require_done(self, work: Work, rows: Rows) -> None:
        for stores in (work.stores, self.cache.stores):
            stores.require_written()
            stores.refresh(force=True)
        if lost := sorted(set(rows[work.lacks(rows)].tolist()) - self.skipped.keys()):
            raise CacheError(
                f"{len(lost)} rows were computed but are not in {work.stores.folder}, first "
                f"{self.dataset.corpus[lost[0]].path}. Its size and time may have been out of "
                "reach when the run began; run it again"
            )

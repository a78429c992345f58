"""Runs the caller's step on chosen rows, and survives its running out of memory."""

import gc
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fastio.batching.ordering import Floats
from fastio.diagnose import host
from fastio.diagnose.budget.batches import TrialBatches

_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|_alloc_failed"  # torch, and cuBLAS or cuDNN under it
    "|_out_of_memory"  # Numba, in which NeMo computes its transducer loss
    r"|can't allocate \d+ bytes|cuda allocation failed",  # DALI
    re.IGNORECASE,
)
# CUDA's libraries say these when they lack a workspace or a tensor is too large to index, but also
# for faults that no size mends.
_PERHAPS_TOO_LARGE = re.compile(
    "CUFFT_INTERNAL_ERROR|CUDNN_STATUS_(NOT_SUPPORTED|INTERNAL_ERROR)"
    "|CUBLAS_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)"
    "|unable to find (an engine|a valid cuDNN algorithm)"
    "|canUse32BitIndexMath|32-bit index math|invalid configuration argument",
    re.IGNORECASE,
)
# Linux kills a process that exhausts the host; it raises nothing that could be caught.
_USABLE_HOST_SHARE = 0.8


class Trial(NamedTuple):
    rows: int
    length: float
    """The longest row's, in seconds for speech."""
    tokens: float
    """The longest second length; 0 without one."""
    fits: bool
    seconds: float | None = None
    peak_bytes: int | None = None
    """Allocated on the GPU if one is in use, else resident in this process."""


class Runner:
    def __init__(self, step: Callable[[Any], object], build: TrialBatches, lengths: Floats) -> None:
        self.trials: list[Trial] = []
        self.was_stopped_by_host = False
        self._step = step
        self._build = build
        self._lengths = lengths
        self._host_growth: list[tuple[float, int]] = []

    def shape_of(self, rows: list[int]) -> Trial:
        longest = self._lengths[:, rows].max(axis=1).tolist()
        return Trial(len(rows), longest[0], longest[1] if len(longest) > 1 else 0.0, fits=False)

    def run(self, rows: list[int]) -> Trial:
        trial = self.shape_of(rows)
        if self._would_exhaust_host(trial):
            self.was_stopped_by_host = True
        else:
            trial = self._attempt(rows, trial)
            if not trial.fits:
                # Only now: while it was being handled, the error held the step's tensors.
                self.release_memory()
        self.trials.append(trial)
        return trial

    def release_memory(self) -> None:
        if torch.cuda.is_initialized():
            gc.collect()
        self._build.close()  # DALI has a pool of its own, and its pipeline is lost after an error.
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def _attempt(self, rows: list[int], trial: Trial) -> Trial:
        reset_peaks()
        resident_bytes = host.peak_resident_bytes() or 0
        try:
            batch = self._build(rows)
            _synchronize()
            start = time.perf_counter()
            self._step(batch)
            _synchronize()
            seconds = time.perf_counter() - start
        except Exception as error:
            if _is_out_of_memory(error):
                return trial
            has_smaller_fitted = any(e.fits and _size(e) < _size(trial) for e in self.trials)
            if has_smaller_fitted and _PERHAPS_TOO_LARGE.search(str(error)):
                return trial
            raise
        peak_bytes = host.peak_resident_bytes()
        self._host_growth.append((_size(trial), (peak_bytes or 0) - resident_bytes))
        if torch.cuda.is_initialized():
            peak_bytes = torch.cuda.max_memory_allocated()
        return trial._replace(fits=True, seconds=seconds, peak_bytes=peak_bytes)

    def _would_exhaust_host(self, trial: Trial) -> bool:
        # The first step also loads libraries and makes the optimizer's state.
        if len(self._host_growth) < 2 or (memory := host.host_memory()) is None:
            return False
        size, growth_bytes = max(self._host_growth[1:])
        expected_bytes = growth_bytes * _size(trial) / size
        return expected_bytes > _USABLE_HOST_SHARE * (memory.limit_bytes - memory.used_bytes)


def reset_peaks() -> None:
    host.reset_peak_resident_bytes()
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()


def _size(trial: Trial) -> float:
    return trial.rows * (trial.length or 1)


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or bool(
        _OUT_OF_MEMORY.search(str(error))
    )


def _synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()

"""Rows of a corpus to padded waveforms and features, in as few native calls as can be."""

import time
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio.audio._open import _describe as describe
from fastio.audio.decode import decode
from fastio.audio.resample import resample
from fastio.corpus.table import Rows
from fastio.errors import AudioError, FastioError, FastioWarning
from fastio.features import Features
from fastio.features.native import build_front_end, group_by_spectrum
from fastio.limits import Limits

# Files with these endings skip the native attempt. `decode` still goes by their content.
_LIBRARY_SUFFIXES = (".mp3", ".ogg", ".opus", ".m4a", ".webm")


class PaddedOutput(NamedTuple):
    values: NDArray[np.float32]
    lengths: list[int]
    extents: list[int]


class AudioResult(NamedTuple):
    outputs: dict[str, PaddedOutput]
    sample_counts: list[int]
    """For the rows that were kept."""
    stage_seconds: dict[str, float]


class AudioStage:
    """Thread-safe and fork-safe. It owns the buffer pools."""

    def __init__(
        self, outputs: Mapping[str, Features], sample_rate: int, limits: Limits, rate_chosen: bool
    ) -> None:
        groups = group_by_spectrum(outputs)
        front_ends = [
            (
                build_front_end(outputs[key] for key in group),
                [outputs[key].pad_to_multiple for key in group],
            )
            for group in groups
        ]
        self.sample_rate = sample_rate
        self.recipe = _core.Recipe(front_ends, sample_rate, limits)
        self._keys = [key for group in groups for key in group]
        self._limits = limits
        self._warn_of_resampling = not rate_chosen

    def build(self, rows: Rows, failures: dict[int, FastioError], skip: bool) -> AudioResult:
        """Leaves out the positions in `failures`, and adds to them. Unless `skip`, raises one."""
        job = _core.BatchJob(
            self.recipe, rows.sources, rows.offsets, rows.crop_seconds, rows.channels
        )
        seconds = {"decode": 0.0, "resample": 0.0}
        for position in failures:
            job.drop(position)
        to_decode = [
            position
            for position, source in enumerate(rows.sources)
            if source.path.endswith(_LIBRARY_SUFFIXES) and position not in failures
        ]
        while True:
            for position in to_decode:
                try:
                    self._supply(job, rows, position, seconds, is_decoded=False)
                except AudioError as error:
                    if not skip:
                        raise
                    failures[position] = error
                    job.drop(position)
            for position in job.rows_to_resample():
                self._supply(job, rows, position, seconds, is_decoded=True)
            is_built = job.run(skip)
            for position, cause in job.failures().items():
                failures[position] = AudioError(f"{describe(rows.sources[position])}: {cause}")
                if not skip:
                    raise failures[position]
            if is_built:
                break
            to_decode = job.rows_to_decode()

        seconds["open"], native_decode_seconds, seconds["features"] = job.stage_seconds()
        seconds["decode"] += native_decode_seconds
        counts = [n for position, n in enumerate(job.sample_counts()) if position not in failures]
        outputs = (PaddedOutput(*output) for output in job.outputs())
        return AudioResult(dict(zip(self._keys, outputs, strict=True)), counts, seconds)

    def _supply(
        self,
        job: _core.BatchJob,
        rows: Rows,
        position: int,
        seconds: dict[str, float],
        *,
        is_decoded: bool,
    ) -> None:
        start = time.perf_counter()
        if is_decoded:
            samples, rate = job.unresampled(position)
        else:
            crop_seconds = rows.crop_seconds[position]
            samples, rate = decode(
                rows.sources[position],
                offset=rows.offsets[position],
                duration=None if crop_seconds < 0 else crop_seconds,
                channel=rows.channels[position],
                limits=self._limits,
            )
        decoded = time.perf_counter()
        if rate != self.sample_rate and self._warn_of_resampling:
            self._warn_of_resampling = False
            warnings.warn(
                f"{describe(rows.sources[position])} is at {rate} Hz, so it is resampled to the "
                f"first clip's {self.sample_rate} Hz; pass sample_rate= to choose the rate",
                FastioWarning,
                stacklevel=1,
            )
        job.supply(position, resample(samples, rate, self.sample_rate))
        seconds["decode"] += decoded - start
        seconds["resample"] += time.perf_counter() - decoded

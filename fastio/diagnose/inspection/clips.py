"""Decodes every row, and keeps a few numbers about each."""

import math
import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._progress import progress_bar
from fastio.audio.decode import ALL_CHANNELS, CHANNEL_MEAN, decode
from fastio.audio.probe import probe
from fastio.audio.source import AudioSource
from fastio.corpus import Corpus
from fastio.errors import FastioError
from fastio.limits import Limits

MEASURES = np.dtype(
    [
        ("seconds", "f8"),
        ("sample_rate", "u4"),
        ("channels", "u4"),
        ("amplitude", "f4"),
        ("clipped_fraction", "f4"),
    ]
)

_FULL_SCALE = 0.999
_ROWS_PER_TASK = 8
# Clips with more samples are decoded one at a time, so that threads do not multiply their memory.
_LONG_CLIP_SAMPLES = 1 << 23


class Failure(NamedTuple):
    is_missing: bool
    cause: str


class Clips(NamedTuple):
    measures: NDArray[np.void]
    """`MEASURES` for each row. The seconds of a row that failed are NaN."""
    failures: dict[int, Failure]


def measure_clips(corpus: Corpus, limits: Limits, threads: int) -> Clips:
    measurer = _Measurer(corpus, limits)
    rows = range(len(corpus))
    pending: deque[Future[int]] = deque()
    pool = ThreadPoolExecutor(threads, "fastio-inspect")
    try:
        with progress_bar("Decoding", len(rows)) as advance:
            for start in rows[::_ROWS_PER_TASK]:
                pending.append(pool.submit(measurer.measure, rows[start : start + _ROWS_PER_TASK]))
                if len(pending) > 4 * threads:
                    advance(pending.popleft().result())
            for task in pending:
                advance(task.result())
    finally:
        pool.shutdown(cancel_futures=True)
    return measurer.clips


class _Measurer:
    def __init__(self, corpus: Corpus, limits: Limits) -> None:
        self.clips = Clips(np.zeros(len(corpus), MEASURES), {})
        self._corpus = corpus
        self._limits = limits
        self._long_clip_lock = threading.Lock()

    def measure(self, rows: range) -> int:
        for row in rows:
            try:
                self.clips.measures[row] = self._measure_row(row)
            except FastioError as error:
                path = self._corpus[row].path
                self.clips.measures["seconds"][row] = math.nan
                self.clips.failures[row] = Failure(
                    self._is_missing(row), str(error).removeprefix(f"{path}: ")
                )
        return len(rows)

    def _is_missing(self, row: int) -> bool:
        try:
            source: AudioSource = self._corpus.table.source(row)
            if source.data is None:
                os.stat(source.path)
        except (FileNotFoundError, NotADirectoryError):
            return True
        except (FastioError, OSError, ValueError):
            pass
        return False

    def _measure_row(self, row: int) -> tuple[float, int, int, float, float]:
        _, offset, crop_seconds, channel, *_ = self._corpus.rows([row]).parts[0][0]
        source = self._corpus.table.source(row)
        info = probe(source, limits=self._limits)
        seconds = info.seconds if crop_seconds < 0 else crop_seconds
        is_long = seconds * info.sample_rate * info.channels > _LONG_CLIP_SAMPLES
        with self._long_clip_lock if is_long else nullcontext():
            samples, rate = decode(
                source,
                offset=offset,
                duration=None if crop_seconds < 0 else crop_seconds,
                channel=ALL_CHANNELS if channel == CHANNEL_MEAN else channel,
                limits=self._limits,
            )
            channels = np.atleast_2d(samples)
            # Silence is judged on the mean, which training gets: opposite channels cancel in it.
            mono = channels[0] if len(channels) == 1 else channels.mean(axis=0)
            amplitude = (float(mono.max()) - float(mono.min())) / 2 if len(mono) else 0.0
            clipped = max(map(_clipped_fraction, channels))
            return len(mono) / rate, rate, info.channels, amplitude, clipped


def _clipped_fraction(samples: NDArray[np.float32]) -> float:
    """The share of samples at full scale beside another. A normalised clip's peaks stand alone."""
    if not len(samples) or max(samples.max(), -samples.min()) < _FULL_SCALE:
        return 0.0
    flat_tops = 0
    for at_limit in (samples >= _FULL_SCALE, samples <= -_FULL_SCALE):
        flat_tops += int(np.count_nonzero(at_limit[1:] & at_limit[:-1]))
    return flat_tops / len(samples)

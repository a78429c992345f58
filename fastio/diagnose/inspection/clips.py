"""Decodes every row, and keeps a few numbers about each."""

import math
import os
import threading
from contextlib import closing, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio._util.threads import ordered_map
from fastio.audio.decode import ALL_CHANNELS, CHANNEL_MEAN, decode
from fastio.audio.part import Part
from fastio.audio.probe import probe
from fastio.audio.resample import resample
from fastio.audio.source import AudioSource
from fastio.corpus import Corpus
from fastio.corpus.store.catalogue import precomputed_rows
from fastio.diagnose.inspection.statistics import FeatureStatistics, Moments
from fastio.errors import FastioError, SettingError, StorageError
from fastio.limits import Limits
from fastio.storage.sources import Deferred, fetch_span

MEASURES = np.dtype(
    [
        ("seconds", "f8"),
        ("sample_rate", "u4"),
        ("channels", "u4"),
        ("amplitude", "f4"),
        ("clipped_fraction", "f4"),
    ]
)

SILENT_AMPLITUDE = 1e-3  # -60 dBFS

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


class _Sound(NamedTuple):
    """One decoded part, as training gets it."""

    samples: NDArray[np.float32]
    sample_rate: int
    channels: int
    amplitude: float
    clipped_fraction: float


def measure_clips(
    corpus: Corpus, limits: Limits, threads: int, statistics: FeatureStatistics | None = None
) -> Clips:
    """`statistics` gains the features of every readable row."""
    if (precomputed := precomputed_rows(corpus.table)) and not precomputed[0].keeps_audio:
        if statistics:
            raise SettingError("this folder keeps no audio to take features of; inspect its source")
        measures = np.zeros(len(corpus), MEASURES)
        measures[:] = 0, precomputed[0].sample_rate, 1, math.nan, math.nan
        measures["seconds"] = corpus.durations
        return Clips(measures, {})
    measurer = _Measurer(corpus, limits, statistics)
    rows = range(len(corpus))
    tasks = [rows[start : start + _ROWS_PER_TASK] for start in rows[::_ROWS_PER_TASK]]
    results = ordered_map(measurer.measure, tasks, threads, "inspect", ahead=4 * threads)
    with progress_bar("Decoding", len(rows)) as advance, closing(results):
        for task, result in zip(tasks, results, strict=True):
            for moments in result:  # In order, so that the threads change no sum.
                assert statistics is not None
                statistics.add(moments)
            advance(len(task))
    return measurer.clips


class _Measurer:
    def __init__(
        self, corpus: Corpus, limits: Limits, statistics: FeatureStatistics | None
    ) -> None:
        self.clips = Clips(np.zeros(len(corpus), MEASURES), {})
        self._corpus = corpus
        self._limits = limits
        self._statistics = statistics
        self._long_clip_lock = threading.Lock()

    def measure(self, rows: range) -> list[Moments]:
        moments = []
        for row, parts in zip(rows, self._corpus.table.pick_parts(rows), strict=True):
            try:
                sounds = list(map(self._sound_of, parts))
                if self._statistics:
                    moments.append(self._moments(self._statistics, parts, sounds))
                self.clips.measures[row] = _measures(parts, sounds)
            except StorageError:
                raise
            except FastioError as error:
                cause = error.cause if error.path == self._corpus[row].path else str(error)
                self.clips.measures["seconds"][row] = math.nan
                self.clips.failures[row] = Failure(any(map(_is_missing, parts)), cause)
        return moments

    def _sound_of(self, part: Part) -> _Sound:
        source = fetch_span(part) if isinstance(part.source, Deferred) else part.source
        info = probe(source, limits=self._limits)
        duration = None if part.crop_seconds < 0 else part.crop_seconds
        read = partial(
            decode, source, offset=part.offset_seconds, duration=duration, limits=self._limits
        )
        is_long = (duration or info.seconds) * info.sample_rate * info.channels > _LONG_CLIP_SAMPLES
        with self._long_clip_lock if is_long else nullcontext():
            samples, rate = read(
                channel=ALL_CHANNELS if part.channel == CHANNEL_MEAN else part.channel
            )
            channels = np.atleast_2d(samples)
            # Silence is judged on the mean, which training gets: opposite channels cancel in it.
            mono = channels[0] if len(channels) == 1 else channels.mean(axis=0)
            amplitude = _amplitude(mono)
            if len(channels) > 1 and SILENT_AMPLITUDE <= amplitude < _amplitude(channels[0]) / 2:
                read(channel=CHANNEL_MEAN)  # It raises if training would refuse the mean.
            clipped = max(map(_clipped_fraction, channels))
            return _Sound(mono, rate, info.channels, amplitude * part.gain, clipped)

    @staticmethod
    def _moments(
        statistics: FeatureStatistics, parts: tuple[Part, ...], sounds: list[_Sound]
    ) -> Moments:
        rate = statistics.sample_rate
        pieces = [
            np.pad(
                resample(
                    sound.samples, round(sound.sample_rate * part.speed), rate, statistics.resampler
                )
                * part.gain,
                (
                    round(part.silence_before_seconds * rate),
                    round(part.silence_after_seconds * rate),
                ),
            )
            for part, sound in zip(parts, sounds, strict=True)
        ]
        return statistics.moments_of(np.concatenate(pieces))


def _measures(
    parts: tuple[Part, ...], sounds: list[_Sound]
) -> tuple[float, int, int, float, float]:
    seconds = sum(
        len(sound.samples) / sound.sample_rate / part.speed
        + part.silence_before_seconds
        + part.silence_after_seconds
        for part, sound in zip(parts, sounds, strict=True)
    )
    amplitude = max(sound.amplitude for sound in sounds)
    clipped = max(sound.clipped_fraction for sound in sounds)
    return seconds, sounds[0].sample_rate, sounds[0].channels, amplitude, clipped


def _is_missing(part: Part) -> bool:
    try:
        if type(part.source) is AudioSource:
            os.stat(part.source.path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except (OSError, ValueError):
        pass
    return False


def _amplitude(samples: NDArray[np.float32]) -> float:
    return (float(samples.max()) - float(samples.min())) / 2 if len(samples) else 0.0


def _clipped_fraction(samples: NDArray[np.float32]) -> float:
    """The share of samples at full scale beside another. A normalised clip's peaks stand alone."""
    if not len(samples) or max(samples.max(), -samples.min()) < _FULL_SCALE:
        return 0.0
    flat_tops = 0
    for at_limit in (samples >= _FULL_SCALE, samples <= -_FULL_SCALE):
        flat_tops += int(np.count_nonzero(at_limit[1:] & at_limit[:-1]))
    return flat_tops / len(samples)

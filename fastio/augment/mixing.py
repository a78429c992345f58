"""Noise and reverberation from a second corpus."""

import os
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from fastio._core import SoundCache, WaveformStep
from fastio.audio.part import Part
from fastio.audio.probe import probe
from fastio.augment.base import (
    Range,
    WaveformTransform,
    as_pair,
    bounds_of,
    check_number,
)
from fastio.augment.draws import Draws
from fastio.augment.levels import MAX_DB, amplitude_ratio
from fastio.corpus import Corpus
from fastio.errors import AudioError, CorpusError, SettingError
from fastio.limits import Limits
from fastio.storage.sources import Sources, failure

_CACHE_BYTES = 256 << 20
# The file decides how a noise is read, not the cache, since resampling a stretch gives other edges.
_LONGEST_WHOLE_NOISE_SECONDS = 30


def _opened(source: Any) -> Corpus:
    try:
        return Corpus(source)
    except CorpusError:
        if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
            raise
        # What makes a folder ambiguous as speech, such as splits or notes, is no matter for noise.
        return Corpus(source, format="folder", columns={"text": None})


class _Sounds:
    """A corpus of noises or impulse responses, with a cache of them for each sample rate."""

    def __init__(self, source: Any) -> None:
        self.corpus = corpus = (source if isinstance(source, Corpus) else _opened(source)).clips
        if not len(corpus):
            raise SettingError("the corpus of noises or impulse responses is empty")
        self._sources = Sources(0)
        self._caches: dict[int, SoundCache] = {}
        self.durations = corpus.durations
        for row in np.flatnonzero(~(self.durations > 0)).tolist():
            probe(self._fetch(row)[0].source)  # Raises the cause, if it knows one.
            raise AudioError(f"{corpus[row].path}: it has no samples to mix in")

    def find(self, row: int, sample_rate: int) -> tuple[SoundCache, list[Part]]:
        """The cache, and the row's parts unless the cache has the row."""
        if sample_rate not in self._caches:
            self._caches.setdefault(sample_rate, SoundCache(len(self.corpus), _CACHE_BYTES))
        cache = self._caches[sample_rate]
        return cache, [] if row in cache else self._fetch(row)

    def _fetch(self, row: int) -> list[Part]:
        parts = self._sources.fetch(self.corpus.rows([row]).parts[0])
        for cause in filter(None, (failure(part.source) for part in parts)):
            raise AudioError(cause)
        return parts


@dataclass(frozen=True)
class Noise(WaveformTransform):
    """With probability `p`, adds a random stretch of a random clip of `source`.

    Args:
        source: A `Corpus`, or anything that `Corpus` opens.
        snr_db: The mean power of the speech over that of the added noise, or a range of it.
        repeat: Whether a noise that is too short is repeated, or added once at a random place.
    """

    source: Any
    _: KW_ONLY
    snr_db: Range = (10.0, 20.0)
    p: float = 1.0
    repeat: bool = True
    _sounds: _Sounds = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        bounds_of("snr_db", self.snr_db, -MAX_DB, MAX_DB)
        check_number("p", self.p, 0, 1)
        vars(self).update(_sounds=(sounds := _Sounds(self.source)), source=sounds.corpus)

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        row = draws.below(0, len(self.source))
        cache, parts = self._sounds.find(row, sample_rate)
        seconds = self._sounds.durations.item(row)
        is_long = seconds > _LONGEST_WHOLE_NOISE_SECONDS and len(parts) == 1 and parts[0].speed == 1
        ratio = amplitude_ratio(-draws.uniform(2, as_pair(self.snr_db)))
        return WaveformStep.of_noise(
            (ratio, draws.uniform(3), self.repeat),
            (cache, row, parts, limits),
            draws.uniform(1),
            seconds * is_long,
        )


@dataclass(frozen=True)
class Reverb(WaveformTransform):
    """With probability `p`, convolves with a random impulse response of `source`.

    Args:
        source: A `Corpus`, or anything that `Corpus` opens. Of several channels the first is used.
        level: Whether the clip keeps its `"power"`, or is scaled to a `"peak"` of 1 as in NeMo.
        align: Whether the clip keeps its timing, by the response's largest sample. It always keeps
            its length.
    """

    source: Any
    _: KW_ONLY
    p: float = 1.0
    level: Literal["power", "peak"] = "power"
    align: bool = True
    _sounds: _Sounds = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)
        if self.level not in ("power", "peak"):
            raise SettingError(f"level must be 'power' or 'peak', got {self.level!r}")
        vars(self).update(_sounds=(sounds := _Sounds(self.source)), source=sounds.corpus)

    @property
    def needs_whole_clip(self) -> bool:
        return True

    def step(self, draws: Draws, sample_rate: int, limits: Limits) -> WaveformStep | None:
        if not draws.is_chosen(self.p):
            return None
        row = draws.below(0, len(self.source))
        cache, parts = self._sounds.find(row, sample_rate)
        parts = [part._replace(channel=max(part.channel, 0)) for part in parts]
        return WaveformStep.of_reverb(
            (cache, row, parts, limits), self.align, self.level == "power"
        )

"""Noise and reverberation from a second corpus."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.audio.probe import probe
from fastio.augment.base import (
    Range,
    ReadRows,
    Waveforms,
    WaveformTransform,
    bounds_of,
    check_number,
)
from fastio.augment.draws import Draws
from fastio.augment.levels import MAX_DB, amplitude_ratios
from fastio.corpus import Corpus
from fastio.corpus.table import Rows
from fastio.errors import AudioError, SettingError

# Read beyond what a clip needs, since times are rounded to samples at another rate.
_SPARE_SECONDS = 0.002


@dataclass(frozen=True)
class Noise(WaveformTransform):
    """With probability `p`, adds a random stretch of a random clip of `source`.

    Args:
        source: A `Corpus`, or anything that `Corpus` opens. Only the stretch is read, and a clip
            that is too short is repeated.
        snr_db: The mean power of the speech over that of the added noise, or a range of it.
    """

    source: Any
    _: KW_ONLY
    snr_db: Range = (10.0, 20.0)
    p: float = 1.0

    def __post_init__(self) -> None:
        self._bounds()
        check_number("p", self.p, 0, 1)
        object.__setattr__(self, "source", _readable_corpus(self.source))

    def _bounds(self) -> tuple[float, float]:
        return bounds_of("snr_db", self.snr_db, -MAX_DB, MAX_DB)

    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        from fastio.augment.waveform_kernels import add_noise

        positions = np.flatnonzero(draws.chosen(self.p))
        if not len(positions):
            return clips
        draws = Draws(draws.keys[positions])
        seconds = clips.lengths[positions] / clips.sample_rate + _SPARE_SECONDS
        noise = read(self._stretches(draws, seconds.tolist()))
        ratios = amplitude_ratios(-draws.uniform(2, self._bounds()))
        add_noise(*clips[:2], positions, *noise[:2], draws.uniform(3), ratios)
        return clips

    def _stretches(self, draws: Draws, seconds: list[float]) -> Rows:
        picks = draws.below(0, len(self.source)).tolist()
        rows: Rows = self.source.rows(picks)
        for position, place in enumerate(draws.uniform(1).tolist()):
            if (room := self.source.durations[picks[position]] - seconds[position]) > 0:
                rows.offsets[position] += place * room
                rows.crop_seconds[position] = seconds[position]
        return rows


@dataclass(frozen=True)
class Reverb(WaveformTransform):
    """With probability `p`, convolves with a random impulse response of `source`.

    The clip keeps its length, its power and, by the response's largest sample, its timing.

    Args:
        source: A `Corpus`, or anything that `Corpus` opens. Of several channels the first is used.
    """

    source: Any
    _: KW_ONLY
    p: float = 1.0

    def __post_init__(self) -> None:
        check_number("p", self.p, 0, 1)
        object.__setattr__(self, "source", _readable_corpus(self.source))

    @property
    def needs_whole_clip(self) -> bool:
        return True

    def apply(self, clips: Waveforms, draws: Draws, read: ReadRows) -> Waveforms:
        from fastio.augment.waveform_kernels import overlap_add_at_same_power

        positions = np.flatnonzero(draws.chosen(self.p))
        if not len(positions):
            return clips
        rows = self.source.rows(draws.below(0, len(self.source))[positions].tolist())
        responses = read(rows._replace(channels=[max(channel, 0) for channel in rows.channels]))
        for number, position in enumerate(positions.tolist()):
            clip, response = clips.row(position), responses.row(number)
            direct = int(np.abs(response).argmax())
            if response[direct] == 0:
                raise AudioError(f"{rows.sources[number].path}: this impulse response is silent")
            overlap_add_at_same_power(*_convolved_blocks(clip, response), direct, clip)
        return clips


def _convolved_blocks(
    clip: NDArray[np.float32], response: NDArray[np.float32]
) -> tuple[NDArray[np.float32], int]:
    """Each block of the clip convolved with the response, and the step between blocks."""
    size = 1 << max(2 * len(response), 4096).bit_length()
    step = size - len(response) + 1
    whole, rest = divmod(len(clip), step)
    blocks = np.zeros((whole + (rest > 0) + 1, size), np.float32)
    blocks[:whole, :step] = clip[: whole * step].reshape(whole, step)
    blocks[whole, :rest] = clip[whole * step :]
    blocks[-1, : len(response)] = response  # One call transforms several rows in vector lanes.
    # With a scale to apply, NumPy stays in single precision. The level is restored afterwards.
    spectra = np.fft.rfft(blocks, norm="ortho")
    convolved = np.fft.irfft(spectra[:-1] * spectra[-1], norm="ortho")
    return convolved.astype(np.float32, copy=False), step


def _readable_corpus(source: Any) -> Corpus:
    corpus = source if isinstance(source, Corpus) else Corpus(source)
    if not len(corpus):
        raise SettingError("the corpus of noises or impulse responses is empty")
    for row in np.flatnonzero(~(corpus.durations > 0)).tolist():
        probe(corpus.rows([row]).sources[0])  # Raises the cause, if it knows one.
        raise AudioError(f"{corpus[row].path}: it has no samples to mix in")
    return corpus

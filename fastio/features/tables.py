"""Windows, mel filters and cosine bases, in float64. Every back end takes them from here."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from fastio.features.framing import Framing

if TYPE_CHECKING:
    from fastio.features.description import Features

Table = npt.NDArray[np.float64]

WINDOWS: dict[str, Callable[[int], Table]] = {
    "hann": lambda length: np.hanning(length + 1)[:-1],
    "hann-symmetric": np.hanning,
    "hamming": lambda length: np.hamming(length + 1)[:-1],
    "hamming-symmetric": np.hamming,
    "blackman": lambda length: np.blackman(length + 1)[:-1],
    "blackman-symmetric": np.blackman,
    "povey": lambda length: np.hanning(length) ** 0.85,
    "boxcar": np.ones,
}

# Slaney's scale is linear up to 1 kHz, where it reaches 15 mels, and logarithmic above.
_SLANEY_KNEE_HZ, _SLANEY_KNEE_MEL = 1000.0, 15.0
_SLANEY_MELS_PER_NEPER = 27 / math.log(6.4)


def window(features: Features) -> Table:
    if isinstance(features.window, str):
        return WINDOWS[features.window](Framing.of(features).window_length)
    return np.array(features.window)


def filter_rate(features: Features) -> int:
    return features.filterbank_rate or features.sample_rate


def highest_hz(features: Features) -> float:
    fmax = features.fmax or 0
    return fmax if fmax > 0 else filter_rate(features) / 2 + fmax


def _to_mel(hz: Table, htk: bool) -> Table:
    if htk:
        return np.log1p(hz / 700)  # The scale's constant factor changes no filter.
    knees = hz / _SLANEY_KNEE_HZ
    above = _SLANEY_MELS_PER_NEPER * np.log(np.maximum(knees, 1))
    return np.asarray(_SLANEY_KNEE_MEL * np.minimum(knees, 1) + above)


def _to_hz(mel: Table, htk: bool) -> Table:
    if htk:
        return 700 * np.expm1(mel)
    above = np.exp(np.maximum(mel - _SLANEY_KNEE_MEL, 0) / _SLANEY_MELS_PER_NEPER)
    return np.asarray(_SLANEY_KNEE_HZ * np.minimum(mel / _SLANEY_KNEE_MEL, 1) * above)


def mel_filters(features: Features) -> Table | None:
    """`[n_mels, n_fft / 2 + 1]`."""
    if not (features.n_fft and features.n_mels):
        return None
    # torchaudio puts the last bin at sample_rate // 2, which shows at odd rates such as 11,025 Hz.
    is_odd = features.filterbank == "torchaudio" and filter_rate(features) % 2
    bin_hz = (filter_rate(features) - is_odd) / features.n_fft
    centres_hz = np.arange(features.n_fft // 2 + 1, dtype=np.float64) * bin_hz
    range_hz = np.array([features.fmin, highest_hz(features)], dtype=np.float64)
    lowest_mel, highest_mel = _to_mel(range_hz, features.htk)
    edges_mel = np.linspace(lowest_mel, highest_mel, features.n_mels + 2)
    edges_hz = _to_hz(edges_mel, features.htk)

    if features.filterbank in ("librosa", "torchaudio"):
        centres, edges = centres_hz, edges_hz
    else:
        centres, edges = _to_mel(centres_hz, features.htk), edges_mel
    triangles = [np.interp(centres, edges[m : m + 3], [0, 1, 0]) for m in range(features.n_mels)]
    filters = np.array(triangles)
    if features.filterbank == "kaldi":
        filters[:, -1] = 0
    elif features.filterbank == "tensorflow":
        filters[:, : int(1.5 + features.fmin / bin_hz)] = 0
    if features.norm == "slaney":
        filters *= 2 / (edges_hz[2:] - edges_hz[:-2])[:, None]
    return filters


def cepstral_basis(features: Features) -> Table | None:
    """`[n_mfcc, n_mels]`: a DCT-II with its scaling and the lifter folded in."""
    if not (features.n_mfcc and features.n_mels):
        return None
    order = np.arange(features.n_mfcc)[:, None]
    angles = np.pi * order * (np.arange(features.n_mels) + 0.5) / features.n_mels
    basis: Table = math.sqrt(2 / features.n_mels) * np.cos(angles)
    if features.dct_norm == "ortho":
        basis[0] *= math.sqrt(0.5)
    if lifter := features.cepstral_lifter:
        basis *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    return basis


def statistics(features: Features) -> Table | None:
    """`[2, bins]`: means and deviations, unless both are plain numbers."""
    pair = (features.mean, features.std)
    if not any(isinstance(each, tuple) for each in pair):
        return None
    return np.array([np.resize(each, features.bins) for each in pair], np.float64)


def normalize_epsilons(features: Features) -> tuple[float, float]:
    """What is added to the variance, and to its root."""
    is_inside = features.normalize_eps_on == "variance"
    return (features.normalize_eps, 0.0) if is_inside else (0.0, features.normalize_eps)


def log_scale(features: Features) -> float:
    """The factor on the natural logarithm; 0 without one."""
    scales = {None: 0.0, "ln": 1.0, "log10": 1 / math.log(10), "db": _db_per_neper(features)}
    return scales[features.log]


def dynamic_range(features: Features) -> float:
    """`top_db` in the logarithm's own unit; 0 without one."""
    return (features.top_db or 0) / _db_per_neper(features) * log_scale(features)


def _db_per_neper(features: Features) -> float:
    return 20 / features.power / math.log(10)

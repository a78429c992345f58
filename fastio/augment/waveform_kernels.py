"""Kernels over one clip. The native job calls those at the end through function pointers.

Inner loops run over slices from zero, which spares Numba its check for negative indices and so
lets them vectorise.
"""

import math
from typing import Any

import numpy as np
from numba import carray  # type: ignore[attr-defined]
from numba.extending import register_jitable
from numpy.typing import NDArray

from fastio._util.jit import callback, kernel
from fastio.augment.draws import bits

Samples = NDArray[np.float32]
Doubles = NDArray[np.float64]

_LUFS_AT_UNIT_POWER = -0.691

register_jitable(bits)


@kernel
def _peak(clip: Samples) -> float:
    # Magnitudes are ordered as their bits are, and a maximum of integers vectorises.
    words = clip.view(np.int32)
    largest = np.int32(0)
    for i in range(len(words)):
        largest = max(largest, np.int32(words[i] & np.int32(0x7FFFFFFF)))
    return float(np.full(1, largest, np.int32).view(np.float32)[0])


@kernel
def _energy(clip: Samples) -> float:
    total = 0.0
    for i in range(len(clip)):
        total += float(clip[i]) * np.float64(clip[i])
    return total


@kernel
def _add_scaled(source: Samples, gain: float, target: Samples) -> None:
    factor = np.float32(gain)
    for i in range(min(len(source), len(target))):
        target[i] += factor * source[i]


@kernel
def _scale(clip: Samples, gain: float) -> None:
    factor = np.float32(gain)
    for i in range(len(clip)):
        clip[i] *= factor


@kernel
def _add_normal(clip: Samples, quantiles: Samples, std: np.float32, key: np.uint64) -> None:
    words = np.empty(256, np.uint64)
    ranks = words.view(np.uint16)
    for first in range(0, len(clip), len(ranks)):
        for i in range(len(words)):
            words[i] = bits(key, np.uint64(first + i))
        block = clip[first : first + len(ranks)]
        for i in range(len(block)):
            block[i] += std * quantiles[ranks[i]]


@kernel
def _mix(
    clip: Samples, noise: Samples, amplitude_ratio: float, place: float, repeats: bool
) -> None:
    """A noise that is too short is repeated from `place` of it, or is added once at `place`."""
    first, end, sounding = 0, len(clip), len(clip)
    if len(noise) < len(clip) and repeats:
        first = -int(place * len(noise))
    elif len(noise) < len(clip):
        first = int(place * (len(clip) - len(noise) + 1))
        end, sounding = first + 1, len(noise)
    energy = 0.0
    for start in range(first, end, len(noise)):
        energy += _energy(noise[max(-start, 0) : len(clip) - start])
    if energy > 1e-30:
        gain = amplitude_ratio * math.sqrt(_energy(clip) / len(clip) * sounding / energy)
        for start in range(first, end, len(noise)):
            _add_scaled(noise[max(-start, 0) :], gain, clip[max(start, 0) :])


@kernel
def _weighted_energies(clip: Samples, hop_samples: float, filters: Doubles) -> Doubles:
    """The energy in each hop, after two biquads."""
    b0, b1, b2, a1, a2 = filters[0], filters[1], filters[2], filters[3], filters[4]
    d0, d1, d2, c1, c2 = filters[5], filters[6], filters[7], filters[8], filters[9]
    energies = np.zeros(int(len(clip) / hop_samples) + 4)
    x1 = x2 = y1 = y2 = z1 = z2 = 0.0
    for hop in range(len(energies)):
        part, energy = clip[int(hop * hop_samples) : int((hop + 1) * hop_samples)], 0.0
        for i in range(len(part)):
            x = np.float64(part[i])
            # The constant keeps silence from decaying into denormal numbers, which are slow.
            y = 1e-30 + b0 * x + b1 * x1 + b2 * x2 - a2 * y2 - a1 * y1
            z = 1e-30 + d0 * y + d1 * y1 + d2 * y2 - c2 * z2 - c1 * z1
            x1, x2, y1, y2, z1, z2 = x, x1, y, y1, z, z1
            energy += z * z
        energies[hop] = energy
    return energies


@kernel
def _gated_power(clip: Samples, sample_rate: float, filters: Doubles) -> float:
    """BS.1770's mean power over blocks of four hops of 0.1 s; 0 if all are below -70 LUFS."""
    hop_samples = sample_rate / 10
    energies = _weighted_energies(clip, hop_samples, filters)
    powers = np.empty(max(round(len(clip) / hop_samples) - 3, 1))
    for block in range(len(powers)):
        powers[block] = energies[block : block + 4].sum() / min(4 * hop_samples, len(clip))
    powers = powers[powers > 10 ** ((-70 - _LUFS_AT_UNIT_POWER) / 10)]
    return float(powers[powers > powers.mean() / 10].mean()) if len(powers) else 0.0


@kernel
def loud_span(clip: Samples, frame_length: int, hop_length: int, top_db: float) -> tuple[int, int]:
    """The samples from the first to the last frame within `top_db` of the loudest."""
    powers = np.empty((len(clip) - frame_length % 2) // hop_length + 1)
    for frame in range(len(powers)):
        start = frame * hop_length - frame_length // 2
        power = _energy(clip[max(start, 0) : start + frame_length]) / frame_length
        powers[frame] = max(power, 1e-10)
    loud = np.flatnonzero(powers > powers.max() * 10 ** (-top_db / 10))
    return loud[0] * hop_length, min((loud[-1] + 1) * hop_length, len(clip))


def _step(function: Any) -> Any:
    """Compiles a `KernelCall::OnSamples` of csrc/pipeline/steps.h."""
    arrays = ", ".join(f"CPointer(float{width}), int64" for width in (32, 32, 64))
    return callback(function, f"void({arrays}, uint64)")


@_step
def amplify(
    samples: Any, count: int, table: Any, size: int, settings: Any, _: int, key: np.uint64
) -> None:
    """Settings: the gain, and whether it is relative to the clip's peak."""
    clip = carray(samples, count)
    peak = _peak(clip) if settings[1] else 1.0
    if peak > 1e-30:
        _scale(clip, settings[0] / peak)


@_step
def set_loudness(
    samples: Any, count: int, table: Any, size: int, settings: Any, _: int, key: np.uint64
) -> None:
    """Settings: the loudness, the sample rate and the ten coefficients of the weighting."""
    clip = carray(samples, count)
    power = _gated_power(clip, settings[1], carray(settings, 12)[2:])
    if power > 0:
        _scale(clip, math.sqrt(10 ** ((settings[0] - _LUFS_AT_UNIT_POWER) / 10) / power))


@_step
def add_white_noise(
    samples: Any, count: int, table: Any, size: int, settings: Any, _: int, key: np.uint64
) -> None:
    """The table has the normal distribution's quantiles, and the setting is the deviation."""
    _add_normal(carray(samples, count), carray(table, size), np.float32(settings[0]), key)


@_step
def add_noise(
    samples: Any, count: int, table: Any, size: int, settings: Any, _: int, key: np.uint64
) -> None:
    """The table is the noise, and the settings are the other arguments of `_mix`."""
    _mix(carray(samples, count), carray(table, size), settings[0], settings[1], settings[2] != 0)

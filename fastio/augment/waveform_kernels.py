"""Kernels over padded waveforms. Most take a whole batch, to drop the GIL only once.

Inner loops run over slices from zero, which spares Numba its check for negative indices and so
lets them vectorise.
"""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from fastio._jit import kernel
from fastio.augment.draws import bits

Samples = NDArray[np.float32]
Integers = NDArray[np.int64]
Doubles = NDArray[np.float64]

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
def _copy_scaled(source: Samples, gain: float, target: Samples) -> None:
    factor = np.float32(gain)
    for i in range(len(source)):
        target[i] = factor * source[i]


@kernel
def amplify(samples: Samples, lengths: Integers, gains: Doubles, over_peak: bool) -> None:
    for row in range(len(lengths)):
        clip = samples[row, : lengths[row]]
        peak = _peak(clip) if over_peak else 1.0
        if peak > 1e-30:
            factor = np.float32(gains[row] / peak)
            for i in range(len(clip)):
                clip[i] *= factor


@kernel
def dither(
    samples: Samples,
    lengths: Integers,
    keys: NDArray[np.uint64],
    std: np.float32,
    quantiles: Samples,
) -> None:
    words = np.empty(256, np.uint64)
    ranks = words.view(np.uint16)
    for row in range(len(lengths)):
        for first in range(0, lengths[row], len(ranks)):
            for i in range(len(words)):
                words[i] = bits(keys[row], np.uint64(first + i))
            block = samples[row, first : min(first + len(ranks), lengths[row])]
            for i in range(len(block)):
                block[i] += std * quantiles[ranks[i]]


@kernel
def add_noise(
    samples: Samples,
    lengths: Integers,
    rows: Integers,
    noises: Samples,
    noise_lengths: Integers,
    places: Doubles,
    amplitude_ratios: Doubles,
) -> None:
    """Adds noise `n` to `rows[n]`. One that is too short is repeated, from `places[n]` of it."""
    for n in range(len(rows)):
        clip, noise = samples[rows[n], : lengths[rows[n]]], noises[n, : noise_lengths[n]]
        lead = int(places[n] * len(noise)) if len(noise) < len(clip) else 0
        energy = 0.0
        for start in range(-lead, len(clip), len(noise)):
            energy += _energy(noise[max(-start, 0) : len(clip) - start])
        if energy > 1e-30:
            gain = amplitude_ratios[n] * math.sqrt(_energy(clip) / energy)
            for start in range(-lead, len(clip), len(noise)):
                _add_scaled(noise[max(-start, 0) :], gain, clip[max(start, 0) :])


@kernel
def overlap_add_at_same_power(blocks: Samples, step: int, delay: int, clip: Samples) -> None:
    """Replaces `clip` by the sum of `blocks`, laid `step` apart, from sample `delay` on."""
    summed = np.zeros(len(clip), np.float32)
    for number in range(len(blocks)):
        start = number * step - delay
        _add_scaled(blocks[number, max(-start, 0) :], 1.0, summed[max(start, 0) :])
    energy = _energy(summed)
    if energy > 0:
        _copy_scaled(summed, math.sqrt(_energy(clip) / energy), clip)


@kernel
def resample(
    samples: Samples,
    lengths: Integers,
    phases: Samples,
    steps: Integers,
    result: Samples,
    result_lengths: Integers,
) -> None:
    """Row r gives `steps[r, 1]` samples for `steps[r, 0]`, by the phases from `steps[r, 2]` on."""
    taps = phases.shape[1]
    padded = np.zeros(samples.shape[1] + 2 * taps, np.float32)
    for row in range(len(lengths)):
        clip, out = samples[row, : lengths[row]], result[row, : result_lengths[row]]
        consumed, produced, first_phase = steps[row]
        if consumed == produced:
            _copy_scaled(clip, 1.0, out)
            continue
        _copy_scaled(clip, 1.0, padded[taps // 2 - 1 :])
        padded[taps // 2 - 1 + len(clip) :][: taps + 1] = 0
        whole_step, phase_step = divmod(consumed, produced)
        start, phase = 0, 0
        for i in range(len(out)):
            total = np.float32(0)
            at, line = np.uint64(start), np.uint64(first_phase + phase)
            for tap in range(taps):
                total += padded[at + np.uint64(tap)] * phases[line, tap]
            out[i] = total
            start, phase = start + whole_step, phase + phase_step
            if phase >= produced:
                start, phase = start + 1, phase - produced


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


@kernel
def narrow_to_16_bits(samples: Samples, result: NDArray[np.int16]) -> bool:
    """Writes `samples * 32768`, both flat, unless that would change a value."""
    for first in range(0, len(samples), 4096):
        block, out = samples[first : first + 4096], result[first : first + 4096]
        changed = False
        for i in range(len(block)):
            scaled = block[i] * np.float32(32768)
            whole = np.int32(min(max(scaled, np.float32(-32768)), np.float32(32767)))
            out[i] = whole
            changed |= np.float32(whole) != scaled
        if changed:
            return False
    return True

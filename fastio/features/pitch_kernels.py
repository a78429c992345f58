"""The kernels of pitch. Unsigned indices let Numba vectorise the inner loops."""

import math
from typing import Any

import numpy as np
from numba import carray  # type: ignore[attr-defined]
from numpy.typing import NDArray

from fastio._util.jit import callback, kernel

Samples = NDArray[np.float32]
Settings = NDArray[np.float64]

# The first dip this deep is the period. Without one, it is the first that is nearly the deepest.
_CLEAR_DIP, _NEARLY = 0.1, 0.05
_SILENT_DIFFERENCE = 1e-12


@kernel
def _decimate(clip: Samples, taps: Samples, step: int, result: Samples) -> None:
    padded = np.zeros(len(clip) + len(taps), np.float32)
    inner = padded[len(taps) // 2 :]
    for i in range(len(clip)):
        inner[i] = clip[i]
    for i in range((len(clip) + step - 1) // step):
        total, start = np.float32(0), np.uint64(i * step)
        for tap in range(len(taps)):
            total += padded[start + np.uint64(tap)] * taps[tap]
        result[i] = total


@kernel
def _period(
    signal: Samples, centre: int, width: int, shortest: int, threshold: float, scratch: Samples
) -> float:
    """In samples, or 0 if there is none. Lags up to the scratch's width are tried."""
    difference, aperiodicity = scratch[0], scratch[1]
    end, total = len(difference), 0.0
    for lag in range(1, len(difference)):
        # Both stretches move outwards, so that every lag describes the frame's centre.
        early = np.uint64(centre - (width + lag) // 2)
        late = early + np.uint64(lag)
        squares = np.float32(0)
        for i in range(width):
            change = signal[early + np.uint64(i)] - signal[late + np.uint64(i)]
            squares += change * change
        total += float(squares)
        difference[lag] = squares
        aperiodicity[lag] = squares * lag / total if total > _SILENT_DIFFERENCE else 1
        if lag > shortest and aperiodicity[lag - 1] < min(_CLEAR_DIP, aperiodicity[lag]):
            end = lag + 1
            break

    deepest = aperiodicity[shortest : end - 1].min()
    if deepest < threshold:
        for lag in range(shortest, end - 1):
            before, here, after = aperiodicity[lag - 1], aperiodicity[lag], aperiodicity[lag + 1]
            if here <= min(before, after, deepest + _NEARLY):
                slope = difference[lag - 1] - difference[lag + 1]
                curve = difference[lag - 1] - 2 * difference[lag] + difference[lag + 1]
                return float(lag + slope / (2 * curve)) if abs(slope) < 2 * curve else lag
    return 0.0


@kernel
def _interpolate(hertz: Samples) -> None:
    last = -1
    for frame in range(len(hertz)):
        if hertz[frame]:
            before = float(hertz[last if last >= 0 else frame])
            slope = (hertz[frame] - before) / (frame - last)
            for unvoiced in range(last + 1, frame):
                hertz[unvoiced] = before + slope * (unvoiced - last)
            last = frame
    if last >= 0:
        for unvoiced in range(last + 1, len(hertz)):
            hertz[unvoiced] = hertz[last]


@kernel
def _pitch(clip: Samples, low_pass: Samples, settings: Settings, result: Samples) -> None:
    """The search is on every `step`th sample."""
    first_centre, hop_length, step = int(settings[0]), int(settings[1]), int(settings[2])
    rate, fmin, fmax, threshold = settings[3] / step, settings[4], settings[5], settings[6]
    shortest, longest = max(int(rate / fmax), 2), math.ceil(rate / fmin)
    width = 32 * math.ceil(2 * longest / 32)
    margin = width + longest
    scratch = np.empty((2, longest + 2), np.float32)
    signal = np.zeros(len(clip) // step + 1 + 2 * margin, np.float32)
    _decimate(clip, low_pass, step, signal[margin:])
    for frame in range(len(result)):
        centre = min(max(first_centre + frame * hop_length, 0), len(clip))
        place = margin + (centre + step // 2) // step
        period = _period(signal, place, width, shortest, threshold, scratch)
        result[frame] = min(max(rate / period, fmin), fmax) if period else 0
    interpolates, takes_log = settings[7], settings[8]
    if interpolates:
        _interpolate(result)
    for frame in range(len(result) if takes_log else 0):
        result[frame] = math.log(result[frame]) if result[frame] else 0


def _pitch_at_pointers(
    clip: Any,
    samples: int,
    table: Any,
    table_size: int,
    settings: Any,
    setting_count: int,
    result: Any,
    frames: int,
) -> None:
    _pitch(
        carray(clip, samples),
        carray(table, table_size),
        carray(settings, setting_count),
        carray(result, frames),
    )


_ARRAYS = ", ".join(f"CPointer(float{bits}), int64" for bits in (32, 32, 64, 32))
pitch = callback(_pitch_at_pointers, f"void({_ARRAYS})")
"""`TrackFunction` of csrc/pipeline/recipe.h."""

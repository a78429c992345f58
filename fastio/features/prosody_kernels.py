"""The kernels of pitch and energy. Unsigned indices let Numba vectorise the inner loops."""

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


@kernel
def _with_edges(
    clip: Samples, start: int, zeros: int, length: int, repeats_end: int, frame: Samples
) -> None:
    """Samples from `start` on, of `zeros` zeros, the clip, and more zeros up to `length`."""
    period = max(2 * (length - 1 + repeats_end), 1)
    for i in range(len(frame)):
        index = start + i
        if repeats_end >= 0:
            index %= period
            index = min(index, period - repeats_end - index)
        index -= zeros
        frame[i] = clip[index] if 0 <= index < len(clip) else 0


@kernel
def _energy(clip: Samples, window: Samples, settings: Settings, result: Samples) -> None:
    """By Parseval's theorem, with the two bins that a one-sided spectrum holds in full."""
    hop_length, left_pad, repeats_end = int(settings[0]), int(settings[1]), int(settings[2])
    n_fft, zeros, multiple = settings[3], int(settings[5]), int(settings[6])
    length = max(int(settings[4]), (len(clip) + 2 * zeros + multiple - 1) // multiple * multiple)
    alternating, edge = window.copy(), window.copy()
    for i in range(1, len(window), 2):
        alternating[i] = -window[i]
    for number in range(len(result)):
        start = number * hop_length - left_pad
        if 0 <= start - zeros <= len(clip) - len(window):
            frame = clip[start - zeros :]
        else:
            _with_edges(clip, start, zeros, length, repeats_end, edge)
            frame = edge
        squares = lowest = highest = np.float32(0)
        for i in range(len(window)):
            weighted = frame[i] * window[i]
            squares += weighted * weighted
            lowest += weighted
            highest += frame[i] * alternating[i]
        result[number] = math.sqrt((n_fft * squares + lowest**2 + highest**2) / 2)


@kernel
def track(clip: Samples, table: Samples, settings: Settings, result: Samples) -> None:
    """The first setting is 1 for pitch and 0 for energy."""
    if settings[0]:
        _pitch(clip, table, settings[1:], result)
    else:
        _energy(clip, table, settings[1:], result)


def _track_at_pointers(
    clip: Any,
    samples: int,
    table: Any,
    table_size: int,
    settings: Any,
    setting_count: int,
    result: Any,
    frames: int,
) -> None:
    track(
        carray(clip, samples),
        carray(table, table_size),
        carray(settings, setting_count),
        carray(result, frames),
    )


_ARRAYS = ", ".join(f"CPointer(float{bits}), int64" for bits in (32, 32, 64, 32))
native_track = callback(_track_at_pointers, f"void({_ARRAYS})")
"""`TrackFunction` of csrc/batch/batch_job.h."""

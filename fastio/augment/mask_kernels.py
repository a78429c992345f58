"""SpecAugment's kernels."""

import math
from typing import Any

import numpy as np
from numba import carray  # type: ignore[attr-defined]
from numba.extending import register_jitable
from numpy.typing import NDArray

from fastio._util.jit import callback, kernel
from fastio.augment.draws import bits, fraction

Values = NDArray[np.float32]
Integers = NDArray[np.int64]
Keys = NDArray[np.uint64]
Settings = NDArray[np.float64]
"""As `SpecAugment` lists them."""

_CUBIC = -0.75  # Keys' parameter, as in torch's bicubic interpolation.

register_jitable(bits)
register_jitable(fraction)


@kernel
def _uniform(key: np.uint64, number: int) -> float:
    return float(fraction(bits(key, np.uint64(number))))


@kernel
def _draw_spans(key: np.uint64, size: int, width_limit: float, spans: Integers) -> None:
    for mask in range(len(spans)):
        width = int(_uniform(key, 2 * mask) * min(width_limit, size))
        spans[mask, 0] = int(_uniform(key, 2 * mask + 1) * (size - width))
        spans[mask, 1] = spans[mask, 0] + width


@kernel
def _draw(
    key: np.uint64,
    length: int,
    bins: int,
    settings: Settings,
    warp: Integers,
    bin_spans: Integers,
    frame_spans: Integers,
) -> None:
    probability, reach, freq_width = settings[0], int(settings[1]), settings[2]
    time_width, is_relative, max_fraction = settings[3], settings[4], settings[5]
    warp.fill(0)
    bin_spans.fill(0)
    frame_spans.fill(0)
    if _uniform(key, 0) >= probability:
        return
    if reach and length > 2 * reach + 1:
        warp[0] = reach + 1 + int(_uniform(key, 1) * (length - 2 * reach - 1))
        warp[1] = warp[0] - reach + int(_uniform(key, 2) * (2 * reach + 1))
    _draw_spans(bits(key, np.uint64(3)), bins, freq_width, bin_spans)
    count, width = len(frame_spans), time_width * length if is_relative else time_width
    if max_fraction >= 0 and width > 0:
        count = min(count, math.ceil(max_fraction * length / width))
        width = min(width, max_fraction * length // max(count, 1))
    _draw_spans(bits(key, np.uint64(4)), length, width, frame_spans[:count])


@kernel
def draw_batch(
    keys: Keys,
    lengths: Integers,
    bins: int,
    settings: Settings,
    warps: Integers,
    bin_spans: Integers,
    frame_spans: Integers,
) -> None:
    for row in range(len(keys)):
        _draw(keys[row], lengths[row], bins, settings, warps[row], bin_spans[row], frame_spans[row])


@kernel
def _warp_taps(length: int, frame: int, target: int, sources: Integers, weights: Values) -> None:
    """The four frames that make up each warped one, and their weights."""
    for t in range(length):
        if t < target:
            first, end, place = 0, frame, (t + 0.5) * frame / target - 0.5
        else:
            stretch = (length - frame) / (length - target)
            first, end, place = frame, length, frame + (t - target + 0.5) * stretch - 0.5
        below = math.floor(place)
        for tap in range(4):
            sources[t, tap] = min(max(below + tap - 1, first), end - 1)
            x = abs(place - (below + tap - 1))
            if tap in (1, 2):
                weights[t, tap] = ((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1
            else:
                weights[t, tap] = _CUBIC * (((x - 5) * x + 8) * x - 4)


@kernel
def batch_warp_taps(lengths: Integers, warps: Integers, sources: Integers, weights: Values) -> None:
    """Frames that are not warped, and padding, stand for themselves."""
    for row in range(len(lengths)):
        for t in range(sources.shape[1]):
            for tap in range(4):
                sources[row, t, tap], weights[row, t, tap] = t, tap == 0
        if warps[row, 0] != warps[row, 1]:
            _warp_taps(lengths[row], warps[row, 0], warps[row, 1], sources[row], weights[row])


@kernel
def _mix(frames: Values, sources: Integers, weights: Values, result: Values) -> None:
    i, j, k, m = frames[sources[0]], frames[sources[1]], frames[sources[2]], frames[sources[3]]
    a, b, c, d = weights[0], weights[1], weights[2], weights[3]
    for f in range(len(result)):
        result[f] = a * i[f] + b * j[f] + c * k[f] + d * m[f]


@kernel
def _warp(values: Values, length: int, time_major: bool, frame: int, target: int) -> None:
    sources, weights = np.empty((length, 4), np.int64), np.empty((length, 4), np.float32)
    _warp_taps(length, frame, target, sources, weights)
    # Frames are mixed with their bins side by side, where the loop vectorises.
    bins = values.shape[1] if time_major else len(values)
    before, mixed = np.empty((length, bins), np.float32), np.empty(bins, np.float32)
    for t in range(length):
        if time_major:
            for f in range(bins):
                before[t, f] = values[t, f]
        else:
            for f in range(bins):
                before[t, f] = values[f, t]
    for t in range(length):
        _mix(before, sources[t], weights[t], values[t] if time_major else mixed)
        if not time_major:
            for f in range(bins):
                values[f, t] = mixed[f]


@kernel
def _mean(values: Values, lines: int, columns: int) -> float:
    total = 0.0
    for line in range(lines):
        subtotal = np.float32(0)
        for column in range(columns):
            subtotal += values[line, column]
        total += float(subtotal)
    return total / (lines * columns)


@kernel
def _fill(values: Values, top: int, bottom: int, left: int, right: int, value: float) -> None:
    for line in range(top, bottom):
        for column in range(right - left):
            values[line, np.uint64(left + column)] = value


@kernel
def _mask(
    values: Values, length: int, time_major: bool, settings: Settings, key: np.uint64
) -> None:
    bins = values.shape[1] if time_major else len(values)
    warp, fill = np.empty(2, np.int64), settings[8]
    bin_spans = np.empty((int(settings[6]), 2), np.int64)
    frame_spans = np.empty((int(settings[7]), 2), np.int64)
    _draw(key, length, bins, settings, warp, bin_spans, frame_spans)
    if warp[0] != warp[1]:
        _warp(values, length, time_major, warp[0], warp[1])
    line_spans, column_spans = (frame_spans, bin_spans) if time_major else (bin_spans, frame_spans)
    lines, columns = (length, bins) if time_major else (bins, length)
    value = _mean(values, lines, columns) if math.isnan(fill) else fill
    for start, end in line_spans:
        _fill(values, start, end, 0, columns, value)
    for start, end in column_spans:
        _fill(values, 0, lines, start, end, value)


def _mask_at_pointers(
    values: Any,
    lines: int,
    columns: int,
    length: int,
    time_major: int,
    settings: Any,
    setting_count: int,
    key: np.uint64,
) -> None:
    frames = carray(values, (lines, columns))
    _mask(frames, length, time_major != 0, carray(settings, setting_count), key)


mask_row = callback(
    _mask_at_pointers,
    "void(CPointer(float32), int64, int64, int64, int64, CPointer(float64), int64, uint64)",
)
"""`KernelCall::OnFrames` of csrc/pipeline/steps.h."""

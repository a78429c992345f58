"""`torchaudio.sox_effects`, which torchaudio 2.9 removed: `speed`, `rate` and `norm`."""

import os
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastio._util.threads import late_import
from fastio.audio.resample import speed_resampler
from fastio.compat._fallback import forwarding, from_torchaudio
from fastio.compat._files import load
from fastio.compat._samples import from_floats, to_floats
from fastio.errors import SettingError
from fastio.limits import DEFAULT_LIMITS

__all__ = ["apply_effects_file", "apply_effects_tensor", "effect_names"]

Samples = NDArray[np.floating[Any]]
# Samples, their rate and the rate that the chain began with, to samples and their rate.
Effect = Callable[[Samples, Fraction, int], tuple[Samples, Fraction]]

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)"
_SPEED = re.compile(rf"speed {_NUMBER}(c)?")
_RATE = re.compile(rf"rate(?: -([qlmhv]))?(?: {_NUMBER}(k)?)?")
_NORM = re.compile(rf"(?:norm|gain -n)(?: {_NUMBER})?")
# soxr is SoX's `rate` as a library.
_QUALITIES = {"q": "QQ", "l": "LQ", "m": "MQ", "h": "HQ", "v": "VHQ"}


def effect_names() -> list[str]:
    return ["norm", "rate", "speed"]


def apply_effects_tensor(
    tensor: Tensor,
    sample_rate: int,
    effects: Sequence[Sequence[str]],
    channels_first: bool = True,
) -> tuple[Tensor, int]:
    """Applies effects such as `[["speed", "0.9"], ["rate", "16000"]]` to `[channels, frames]`.

    As in SoX, `speed` changes only the rate, samples beyond 1 are clipped before and after each
    effect, and no gradients flow.
    """
    chain = [_parse(" ".join(map(str, words))) for words in effects]
    if None in chain:
        theirs = from_torchaudio(
            "torchaudio.sox_effects.apply_effects_tensor",
            f"the effect {effects[chain.index(None)]} (only speed, rate and norm)",
        )
        return theirs(tensor, sample_rate, effects, channels_first)  # type: ignore[no-any-return]
    given, rate = to_floats(tensor), _checked_rate(Fraction(int(sample_rate)))
    samples = np.clip(given if channels_first else given.T, -1, 1, order="C")
    for effect in filter(None, chain):
        samples, rate = effect(samples, rate, int(sample_rate))
    if tensor.dtype == torch.int32:  # Float32 cannot hold the largest.
        samples = samples.astype(np.float64)
    result = from_floats(samples, tensor.dtype).to(tensor.device)
    return result if channels_first else result.T.contiguous(), int(rate)


def apply_effects_file(
    path: str | os.PathLike[str],
    effects: Sequence[Sequence[str]],
    normalize: bool = True,
    channels_first: bool = True,
    format: str | None = None,
) -> tuple[Tensor, int]:
    """`load`, then `apply_effects_tensor`."""
    samples, rate = load(path, normalize=normalize, channels_first=channels_first)
    return apply_effects_tensor(samples, rate, effects, channels_first)


@lru_cache(maxsize=1024)
def _parse(effect: str) -> Effect | None:
    if match := _SPEED.fullmatch(effect):
        is_in_cents = match[2] and abs(float(match[1])) < 1e5
        factor = Fraction(2 ** (float(match[1]) / 1200) if is_in_cents else match[1])
        return partial(_speed, factor)
    if match := _RATE.fullmatch(effect):
        hertz = _checked_rate(Fraction(match[2]) * (1000 if match[3] else 1)) if match[2] else None
        return partial(_rate, hertz, _QUALITIES[match[1] or "h"])
    if match := _NORM.fullmatch(effect):
        return partial(_norm, 10 ** (min(float(match[1] or 0), 200) / 20))
    return None


def _checked_rate(rate: Fraction) -> Fraction:
    if not 1 <= rate <= DEFAULT_LIMITS.max_sample_rate:
        raise SettingError(
            f"a rate, also after speed, must be from 1 to {DEFAULT_LIMITS.max_sample_rate} Hz, "
            f"got {float(rate):g}"
        )
    return rate


def _speed(factor: Fraction, samples: Samples, rate: Fraction, _: int) -> tuple[Samples, Fraction]:
    return samples, _checked_rate(rate * factor)


def _norm(level: float, samples: Samples, rate: Fraction, _: int) -> tuple[Samples, Fraction]:
    peak = max(float(samples.max(initial=0)), -float(samples.min(initial=0)))
    # SoX works in 32-bit integers, where anything below half a step is silence.
    samples *= 0 if peak < 2.0**-32 else level / peak
    return samples if level < 1 else np.clip(samples, -1, 1, out=samples), rate


def _rate(
    hertz: Fraction | None, quality: str, samples: Samples, rate: Fraction, first_rate: int
) -> tuple[Samples, Fraction]:
    hertz = hertz or Fraction(first_rate)
    if hertz == rate or not samples.size:
        return samples, hertz
    ratio, rows = rate / hertz, samples.astype(np.float32, copy=False)
    if quality == "HQ" and (native := speed_resampler(*ratio.as_integer_ratio())):
        # SoX rounds the length to the nearest, and the kernel rounds it up.
        rows = native.run(rows)[:, : int(rows.shape[1] / float(ratio) + 0.5)]
    else:
        with late_import:
            import soxr

        rows = soxr.resample(rows.T, float(rate), float(hertz), quality).T
    return np.clip(rows, -1, 1, order="C"), hertz


__getattr__ = forwarding("torchaudio.sox_effects")

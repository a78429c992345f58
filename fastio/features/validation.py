"""Refuses a `Features` that is impossible, or that has a setting which would be ignored."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from fastio.errors import SettingError
from fastio.features import tables
from fastio.features.framing import Framing, has_zero_pad

if TYPE_CHECKING:
    from fastio.features.description import Features

_SMALLEST_NORMAL_FLOAT32 = 2.0**-126
_MAX_FRAME_SAMPLES = 1 << 20

_CHOICES: dict[str, tuple[Any, ...]] = {
    "resampler": ("soxr", "torchaudio"),
    "needs_statistics": (True, False),
    "preemphasis_scope": ("signal", "frame"),
    "center": (True, False, "same", "kaldi", "kaldi-snip"),
    "pad_mode": ("constant", "reflect", "symmetric"),
    "fft_dtype": ("float32", "float64"),
    "power": (1, 2),
    "norm": ("slaney", None),
    "filterbank": ("librosa", "torchaudio", "kaldi", "tensorflow"),
    "log": ("ln", "log10", "db", None),
    "dct_norm": ("ortho", "tensorflow"),
    "normalize": ("per_feature", None),
    "normalize_eps_on": ("std", "variance"),
    "stack_edges": ("drop", "zero", "repeat"),
    **dict.fromkeys(
        ["drop_last_frame", "remove_dc", "htk", "use_energy", "time_major"], (True, False)
    ),
}
_COUNTS = {"sample_rate", "fixed_length", "n_fft", "win_length", "hop_length", "n_mels", "n_mfcc"}
_SMALL_COUNTS = {"zero_pad", "zero_pad_multiple", "frame_multiple", "stack_frames", "stack_stride"}
_SMALL_COUNTS |= {"min_length"}
_COUNTS |= {"pad_to_multiple", "filterbank_rate", *_SMALL_COUNTS}
_POSITIVE = {"peak", "standardize_eps", "log_floor", "top_db", "energy_floor", "normalize_eps"}
_POSITIVE |= {"scale", "std"}
_NOT_NEGATIVE = {"power_eps", "fmin", "log_add", "cepstral_lifter"}

_WAVEFORM_FIELDS = {"sample_rate", "n_fft", "peak", "standardize_eps", "scale", "fixed_length"}
_WAVEFORM_FIELDS |= {"zero_pad", "zero_pad_multiple", "pad_value", "pad_to_multiple", "resampler"}
_WAVEFORM_FIELDS |= {"min_length"}
# A step's options mean nothing without the step. Presets set some of them, and turning a preset's
# step off must stay possible, so only those that change what the output is are refused.
_NEEDS = {"top_db": "log", "n_mfcc": "n_mels", "use_energy": "n_mfcc"}


def validate(features: Features) -> None:
    changed = features.changed_fields()
    for name, value in changed.items():
        _check_value(name, value)
    if features.peak and features.standardize_eps:
        raise SettingError("peak and standardize_eps both set the clip's level; choose one")
    if features.fixed_length and has_zero_pad(features):
        raise SettingError("fixed_length adds zeros, as do zero_pad and min_length; choose one")
    if features.n_fft is None:
        if spectral := sorted(changed.keys() - _WAVEFORM_FIELDS):
            raise SettingError(f"n_fft=None gives the waveform, so {spectral[0]} has no effect")
        return
    for name, needed in _NEEDS.items():
        if name in changed and not getattr(features, needed):
            raise SettingError(f"{name} needs {needed} to be set")
    _check_framing(features, features.n_fft)
    if features.n_mels:
        _check_mel(features, features.n_mels)
    _check_bins(features)


def require_statistics(features: Features) -> None:
    if features.needs_statistics:
        raise SettingError(
            "this preset's model normalises its features with numbers that come with its "
            'checkpoint. Give them, as in Features.preset("sensevoice").with_cmvn("am.mvn") or '
            'Features.preset("xtts", std=torch.load("mel_stats.pth")); or, for features that are '
            "not normalised, pass Features.preset(NAME, needs_statistics=False)"
        )


def _check_value(name: str, value: Any) -> None:
    if name == "window" or (name == "n_fft" and value is None):
        return
    if name in _SMALL_COUNTS and isinstance(value, Integral) and int(value) > _MAX_FRAME_SAMPLES:
        raise SettingError(f"{name} may be at most {_MAX_FRAME_SAMPLES}, got {value!r}")
    if name in ("mean", "std") and isinstance(value, tuple):
        smallest = _SMALLEST_NORMAL_FLOAT32 * (name == "std")  # XTTS divides by negative numbers.
        wrong = [each for each in value if not smallest <= abs(each) < 2.0**128]
        valid, wanted, value = not wrong, "finite" + " and not zero" * (name == "std"), wrong[:3]
    elif name == "center" and isinstance(value, tuple):
        are_counts = all(type(pad) is int and abs(pad) <= _MAX_FRAME_SAMPLES for pad in value)
        valid, wanted = len(value) == 2 and are_counts, "a pair of sample counts, if it is a tuple"
    elif name in _CHOICES:
        valid, wanted = value in _CHOICES[name], f"one of {_CHOICES[name]}"
    elif name in _COUNTS:
        valid, wanted = isinstance(value, Integral) and int(value) > 0, "a positive integer"
    elif not isinstance(value, Real) or not math.isfinite(value):
        valid, wanted = False, "a finite number"
    elif name in _POSITIVE:
        valid, wanted = float(value) >= _SMALLEST_NORMAL_FLOAT32, "positive (at least 2**-126)"
    else:
        valid, wanted = name not in _NOT_NEGATIVE or float(value) >= 0, "zero or more"
    if not valid:
        raise SettingError(f"{name} must be {wanted}, got {value!r}")


def _check_framing(features: Features, n_fft: int) -> None:
    framing = Framing.of(features)
    if n_fft % 2:
        raise SettingError(f"n_fft must be even, got {n_fft}")
    if max(n_fft, framing.hop_length) > _MAX_FRAME_SAMPLES:
        raise SettingError(f"n_fft and hop_length may be at most {_MAX_FRAME_SAMPLES}")
    if framing.window_length > n_fft:
        raise SettingError(
            f"win_length={framing.window_length} exceeds n_fft={n_fft}; "
            "raise n_fft or shorten the window"
        )
    if isinstance(features.window, str):
        if features.window not in tables.WINDOWS:
            raise SettingError(
                f"window={features.window!r} is unknown; pass its values or one of "
                + ", ".join(tables.WINDOWS)
            )
    elif len(features.window) != framing.window_length:
        raise SettingError(
            f"the window has {len(features.window)} values but win_length is "
            f"{framing.window_length}"
        )
    elif not all(map(math.isfinite, features.window)):
        raise SettingError("the window has NaN or infinite values")


def _check_bins(features: Features) -> None:
    if features.stack_frames > 1 and features.bins > _MAX_FRAME_SAMPLES:
        raise SettingError(f"a stack of frames may hold at most {_MAX_FRAME_SAMPLES} values")
    sizes = sorted({features.bins, features.bins // features.stack_frames})
    for name in ("mean", "std"):
        if isinstance(values := getattr(features, name), tuple) and len(values) not in sizes:
            raise SettingError(
                f"{name} has {len(values)} values, but a frame has {' or '.join(map(str, sizes))}"
            )


def _check_mel(features: Features, n_mels: int) -> None:
    # An fmax above half the rate is allowed, as in librosa: some checkpoints were trained so.
    fmax = tables.highest_hz(features)
    if not features.fmin < min(fmax, tables.filter_rate(features) / 2):
        raise SettingError(
            f"fmin={features.fmin:g} must lie below fmax, {fmax:g} Hz, and half the sample rate"
        )
    if features.n_mfcc and features.n_mfcc > n_mels:
        raise SettingError(f"n_mfcc={features.n_mfcc} exceeds n_mels={n_mels}")

"""Reads torchaudio's front ends as fields of `Features`, without importing it."""

import math
from typing import Any

from fastio.errors import SettingError
from fastio.features.presets import Settings


def class_names(instance: Any) -> list[str]:
    return [kind.__name__ for kind in type(instance).__mro__]


def require(instance: Any, **supported: tuple[Any, ...]) -> None:
    for name, values in supported.items():
        if (value := getattr(instance, name, values[0])) not in values:
            raise SettingError(
                f"{type(instance).__name__} has {name}={value!r}, but fastio's front ends need "
                + " or ".join(map(repr, values))
            )


def spectrogram_settings(spectrogram: Any) -> Settings:
    """From the attributes of torchaudio's Spectrogram, apart from `pad`."""
    require(
        spectrogram,
        power=(1, 2),
        onesided=(True,),
        normalized=(False, True, "window", "frame_length"),
    )
    window = spectrogram.window.detach().double().cpu()
    if spectrogram.normalized == "frame_length":
        window = window / math.sqrt(spectrogram.n_fft)
    elif spectrogram.normalized:
        window = window / window.norm()
    return {
        "n_fft": spectrogram.n_fft,
        "hop_length": spectrogram.hop_length,
        "window": window.tolist(),
        "center": spectrogram.center,
        "pad_mode": spectrogram.pad_mode if spectrogram.center else "constant",
        "power": spectrogram.power,
    }


def mel_scale_settings(mel: Any) -> Settings:
    """From the attributes of torchaudio's MelScale."""
    require(mel, mel_scale=("htk", "slaney"))
    return {
        "sample_rate": mel.sample_rate,
        "n_mels": mel.n_mels,
        "fmin": mel.f_min,
        "fmax": mel.f_max or mel.sample_rate // 2,
        "filterbank": "torchaudio",
        "htk": mel.mel_scale == "htk",
        "norm": mel.norm,
    }


def _decibel_settings(to_db: Any, power: float) -> Settings:
    if to_db.multiplier != 20 / power:
        raise SettingError(f"AmplitudeToDB has stype={to_db.stype!r}, but its input has {power=}")
    require(to_db, db_multiplier=(0,))
    return {"log": "db", "log_floor": to_db.amin, "top_db": to_db.top_db}


def torchaudio_settings(transform: Any) -> Settings:
    names = class_names(transform)
    if (
        "Sequential" in names
        and len(transform) == 2
        and "AmplitudeToDB" in class_names(transform[1])
    ):
        settings = torchaudio_settings(transform[0])
        if "log" not in settings:
            return {**settings, **_decibel_settings(transform[1], settings.get("power", 2))}
    elif "Spectrogram" in names:
        require(transform, pad=(0,))
        return spectrogram_settings(transform)
    elif "MelSpectrogram" in names:
        return {
            **torchaudio_settings(transform.spectrogram),
            **mel_scale_settings(transform.mel_scale),
        }
    elif "MFCC" in names:
        require(transform, norm=("ortho",))
        settings = {**torchaudio_settings(transform.MelSpectrogram), "n_mfcc": transform.n_mfcc}
        if transform.log_mels:
            return {**settings, "log": "ln", "log_add": getattr(transform, "log_offset", 1e-6)}
        return {
            **settings,
            **_decibel_settings(transform.amplitude_to_DB, settings.get("power", 2)),
        }
    raise SettingError(
        "from_torchaudio takes a Spectrogram, MelSpectrogram or MFCC, or a Sequential of a "
        f"spectrogram and AmplitudeToDB; got {type(transform).__name__}"
    )

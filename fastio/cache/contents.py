"""What a cache keeps for a dataset's outputs, and the settings that name those stores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fastio.cache.layout import Settings
from fastio.cache.options import Cache
from fastio.errors import SettingError
from fastio.features import Features
from fastio.features.native import group_by_spectrum

REVISION = 1
"""Raised when a release changes decoded audio or features by more than their tolerance."""

_PADDING_FIELDS = ("pad_value", "pad_to_multiple")


@dataclass(frozen=True)
class Contents:
    audio: Settings | None
    """The store of waveforms, which there is unless every output has a store."""
    outputs: Mapping[str, Settings]
    """Stores by batch key. Outputs that share a spectrum are all here, or none is."""

    @property
    def stores(self) -> list[Settings]:
        return [*filter(None, [self.audio]), *self.outputs.values()]


def choose_contents(
    outputs: Mapping[str, Features],
    sample_rate: int,
    resampler: str | None,
    options: Cache,
    shared: Settings,
) -> Contents:
    """`shared` are further settings of every store."""
    stored: dict[str, Settings] = {}
    for group in group_by_spectrum(outputs):
        members = [outputs[key] for key in group]
        if members[0].n_fft is None or options.store == "audio":
            continue
        values = sum(map(values_per_second, members)) / (2 if options.float16 else 1)
        if options.store == "features" or values <= sample_rate:
            for key in group:
                stored[key] = {**feature_settings(outputs[key], options.float16), **shared}
    needs_audio = not stored or len(stored) < len(outputs)
    return Contents(
        {**audio_settings(sample_rate, resampler), **shared} if needs_audio else None, stored
    )


def refuse_idle_options(
    contents: Iterable[Contents], outputs: Mapping[str, Features], options: Cache
) -> None:
    keeps_features = any(key in each.outputs for each in contents for key in outputs)
    if not keeps_features and (options.float16 or options.store == "features"):
        asked = "store='features'" if options.store == "features" else "float16"
        has_spectra = any(each.n_fft for each in outputs.values())
        remedy = "; pass store='features' too" if has_spectra else ""
        raise SettingError(f"{asked} is for features, but this cache keeps only audio{remedy}")


def audio_settings(sample_rate: int, resampler: str | None, revision: int = REVISION) -> Settings:
    """Without a resampler, it holds only clips that were recorded at this rate."""
    settings = {"kind": "audio", "revision": revision, "sample_rate": sample_rate}
    return settings if resampler == "soxr" else {**settings, "resampler": resampler}


def feature_settings(features: Features, float16: bool, revision: int = REVISION) -> Settings:
    fields = describe_features(features)
    return {
        "kind": "features",
        "revision": revision,
        "float16": bool(float16),
        "features": {name: fields[name] for name in fields if name not in _PADDING_FIELDS},
    }


def describe_features(features: Features) -> dict[str, Any]:
    """`Features(**these)` equals it, and equal front ends give the same JSON."""
    fields = {**features.changed_fields(), "sample_rate": features.sample_rate}
    return {name: _plain(value) for name, value in fields.items()}


def values_per_second(features: Features) -> float:
    return features.bins * features.sample_rate / features.frame_hop


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(float(value)) if float(value).is_integer() else float(value)

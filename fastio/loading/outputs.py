"""Turns a dataset's `features`, `audio` and `sample_rate` arguments into its outputs."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from fastio.audio.probe import probe
from fastio.corpus import Corpus
from fastio.errors import AudioError, SettingError
from fastio.features import Features
from fastio.limits import Limits

FeaturesArgument = str | Features | Mapping[str, str | Features] | None

_FIXED_KEYS = ("index", "ids", "text", "speaker", "language")
_PROBED_ROWS = 100


def named_features(features: FeaturesArgument) -> dict[str, Features]:
    if features is None:
        return {}
    named = {}
    for key, value in (
        features if isinstance(features, Mapping) else {"features": features}
    ).items():
        if not isinstance(key, str) or not isinstance(value, str | Features):
            raise SettingError(
                f"features is a preset name, a Features or a dict of them; got {key!r}: {value!r}"
            )
        named[key] = Features.preset(value) if isinstance(value, str) else value
    return named


def check_keys(padded_keys: Iterable[str]) -> None:
    taken = set(_FIXED_KEYS)
    for key in padded_keys:
        for name in (key, f"{key}_lens"):
            if name in taken:
                raise SettingError(f"a batch would have two values for {name!r}; rename one")
            taken.add(name)


def common_rate(features: Mapping[str, Features], sample_rate: int | None) -> int | None:
    rates = {repr(key): value.sample_rate for key, value in features.items()}
    if sample_rate is not None:
        rates["sample_rate"] = sample_rate
    if len(set(rates.values())) > 1:
        listed = ", ".join(f"{name} {rate} Hz" for name, rate in rates.items())
        raise SettingError(
            f"a dataset has one sample rate, but got {listed}; "
            "Features.preset(name, sample_rate=...) changes a preset's"
        )
    return next(iter(rates.values()), None)


def first_clips_rate(corpus: Corpus, limits: Limits) -> int:
    errors = []
    for row in range(0, len(corpus), -(-len(corpus) // _PROBED_ROWS)):
        try:
            return probe(corpus.rows([row]).sources[0], limits=limits).sample_rate
        except AudioError as error:
            errors.append(error)
    raise errors[0]


def refuse_long_clips(corpus: Corpus, features: Mapping[str, Features], stretch: float) -> None:
    """Cutting a clip would leave its transcript wrong. `stretch` is for a change of speed."""
    for key, value in features.items():
        if value.fixed_length is None:
            continue
        seconds = value.fixed_length / value.sample_rate
        slowed = ""
        if stretch > 1:
            seconds, slowed = (
                math.floor(1000 * seconds / stretch + 1e-6) / 1000,
                " when slowed down",
            )
        if len(too_long := np.flatnonzero(corpus.durations > seconds)):
            row = int(too_long[0])
            raise SettingError(
                f"{len(too_long)} clip(s) exceed the {seconds:g} s that {key!r} holds{slowed}, "
                f"first {corpus[row].path} with {corpus.durations[row]:g} s; split them, or leave "
                f"them out with max_duration={seconds:g}"
            )

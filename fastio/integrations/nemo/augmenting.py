"""NeMo's augmentation settings as fastio's transforms."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastio import augment
from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.integrations.nemo.degrading import degradations
from fastio.integrations.nemo.sections import Section, without_unset
from fastio.integrations.nemo.sources import read_joined

# These choose how NeMo computes or shuffles, not what comes out.
_WITHOUT_EFFECT = ("rng", "sr", "resample_type", "shuffle_n", "orig_sr", "max_gain_db")
_RATES_FOR_A_RANGE = 21


def speeds_of(section: Section) -> tuple[float, ...]:
    """Under `perturb_speed`, an epoch has every row at each of three speeds."""
    return (1.0, 0.9, 1.1) if section.get("perturb_speed") else (1.0,)


def transforms_of(section: Section, sample_rate: int) -> list[Any]:
    transforms: list[Any] = [augment.TrimSilence()] if section.get("trim_silence") else []
    augmentor = section.get("augmentor", {})
    if not isinstance(augmentor, Mapping):
        raise section.refusal("augmentor", "give each perturbation's settings under its name")
    for name, settings in augmentor.items():
        if settings and settings.get("prob") != 0:
            fields = without_unset({"sample_rate": sample_rate, **settings})
            transforms.append(_perturbation(name, Section(section.name, fields, section.folder)))
    if section.get("noise_path"):
        snr_db, p = tuple(section.get("noise_snr", (10, 20))), section.get("noise_mix_prob", 0.5)
        transforms.append(augment.Noise(_noises(section), snr_db=snr_db, p=p))
    transforms += degradations(section, sample_rate, "lowpass", "clipping")
    if section.get("rir_enabled"):
        if not section.get("rir_path"):
            raise section.refusal("rir_enabled", "fastio simulates no rooms, so set rir_path")
        responses = Corpus(section.path(section.get("rir_path")))
        transforms.append(augment.Reverb(responses, p=section.get("rir_prob", 0.5)))
    return transforms + degradations(section, sample_rate, "compression")


def _noises(section: Section) -> Corpus:
    fields = section.get("noise_path")
    if not isinstance(fields, Mapping):
        fields = {"input_cfg" if str(fields).endswith(".yaml") else "manifest_filepath": fields}
    fields = without_unset({**fields, "use_lhotse": True})
    return read_joined(Section(f"{section.name}.noise_path", fields, section.folder), {})


def _perturbation(name: str, entry: Section) -> Any:
    place = f"{entry.name}.augmentor.{name}"
    if name not in _PERTURBATIONS:
        raise SettingError(
            f"{place} cannot be honoured, as fastio has only {', '.join(_PERTURBATIONS)}; remove "
            "it, and pass augment= with the transforms of fastio.augment"
        )
    make = _PERTURBATIONS[name]
    settings = {k: v for k, v in entry.fields.items() if k not in (*_WITHOUT_EFFECT, "sample_rate")}
    try:
        inspect.signature(make).bind(entry, **settings)
        return make(entry, **settings)
    except (TypeError, SettingError) as error:
        raise SettingError(f"{place}: {error}") from None


def _speed(
    entry: Section,
    prob: float,
    min_speed_rate: float = 0.9,
    max_speed_rate: float = 1.1,
    num_rates: int = 5,
) -> Any:
    """NeMo's rate multiplies a clip's length, and fastio's factor divides it."""
    count = num_rates if num_rates > 0 else _RATES_FOR_A_RANGE
    if not min(min_speed_rate, max_speed_rate) > 0:
        raise SettingError("the speed rates must be above 0")
    rates = np.linspace(min_speed_rate, max_speed_rate, count)
    return augment.Speed(factors=(1 / rates).tolist(), p=prob)


def _gain(
    entry: Section, prob: float, min_gain_dbfs: float = -10, max_gain_dbfs: float = 10
) -> Any:
    return augment.Gain(db=(min_gain_dbfs, max_gain_dbfs), p=prob)


def _white_noise(entry: Section, prob: float, min_level: int = -90, max_level: int = -46) -> Any:
    return augment.WhiteNoise(db=(min_level, max_level), p=prob)


def _noise(
    entry: Section,
    prob: float,
    manifest_path: Any,
    min_snr_db: float = 10,
    max_snr_db: float = 50,
    audio_tar_filepaths: Any = None,
) -> Any:
    corpus = _side_corpus(entry, manifest_path, audio_tar_filepaths)
    return augment.Noise(corpus, snr_db=(min_snr_db, max_snr_db), p=prob, repeat=False)


def _impulse(
    entry: Section,
    prob: float,
    manifest_path: Any,
    audio_tar_filepaths: Any = None,
    normalize_impulse: bool = False,
    shift_impulse: bool = False,
) -> Any:
    """The result is scaled to a peak of 1, so the response's own scale has no effect."""
    corpus = _side_corpus(entry, manifest_path, audio_tar_filepaths)
    return augment.Reverb(corpus, p=prob, level="peak", align=shift_impulse)


def _shift(entry: Section, prob: float, min_shift_ms: float = -5, max_shift_ms: float = 5) -> Any:
    per_ms = entry.get("sample_rate") / 1000
    return augment.OnWaveform(_Shift(prob, min_shift_ms * per_ms, max_shift_ms * per_ms))


@dataclass(frozen=True)
class _Shift:
    """Moves a clip earlier by a number of samples, and fills the gap with zeros."""

    p: float
    min_samples: float
    max_samples: float

    def __call__(self, waveform: Any, random: np.random.Generator) -> Any:
        if random.random() >= self.p:
            return waveform
        samples, count = waveform.numpy(), len(waveform)
        shift = int(np.clip(random.uniform(self.min_samples, self.max_samples) // 1, -count, count))
        return np.pad(samples, (max(-shift, 0), max(shift, 0)))[max(shift, 0) :][:count]


def _side_corpus(entry: Section, manifest: Any, tars: Any) -> Corpus:
    fields = {"manifest_filepath": manifest, "tarred_audio_filepaths": tars, "is_tarred": tars}
    return read_joined(Section(entry.name, without_unset(fields), entry.folder), {})


_PERTURBATIONS: dict[str, Callable[..., Any]] = {
    "speed": _speed,
    "gain": _gain,
    "noise": _noise,
    "white_noise": _white_noise,
    "impulse": _impulse,
    "shift": _shift,
}

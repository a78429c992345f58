"""NeMo's `lowpass_`, `clipping_` and `compression_` settings as fastio's transforms."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import soundfile

from fastio import augment
from fastio.audio.resample import resample
from fastio.errors import SettingError
from fastio.integrations.nemo.sections import Section

_SILENT_PEAK = 10 ** (-96 / 20)
_MIN_GAIN_DB = 0.1
_SOUNDFILE_FORMATS = {
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
    "vorbis": ("OGG", "VORBIS"),
}
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)


def degradations(section: Section, sample_rate: int, *names: str) -> list[Any]:
    """Those of "lowpass", "clipping" and "compression" that are enabled, with NeMo's defaults."""
    transforms = []
    for name in (name for name in names if section.get(f"{name}_enabled")):
        try:
            transforms.append(_MAKERS[name](section, sample_rate, section.get(f"{name}_prob", 0.5)))
        except (TypeError, SettingError) as error:
            raise SettingError(f"{section.name}, the {name}_ settings: {error}") from None
    return transforms


def _low_pass(section: Section, sample_rate: int, p: float) -> Any:
    return augment.LowPass(_interval(section, "lowpass_frequencies_interval", (3500, 8000)), p=p)


def _clipping(section: Section, sample_rate: int, p: float) -> Any:
    gain_db = _interval(section, "clipping_gain_db", (0, 24))
    normalize, p_hard = (
        section.get("clipping_normalize", True),
        section.get("clipping_prob_hard", 0.5),
    )
    oversampling = section.get("clipping_oversampling", 2)
    if not (isinstance(oversampling, int) and 1 <= oversampling <= 16):
        raise section.refusal("clipping_oversampling", "give a whole number from 1 to 16, or null")
    hard, soft = (
        augment.OnWaveform(_Saturation(gain_db, is_hard, normalize, sample_rate, oversampling))
        for is_hard in (True, False)
    )
    is_native = normalize and oversampling == 1 and gain_db[0] >= 0
    choices = [augment.Clip(gain_db) if is_native else hard, soft]
    return augment.OneOf(choices, weights=[p_hard, 1 - p_hard], p=p)


def _compression(section: Section, sample_rate: int, p: float) -> Any:
    levels = _interval(section, "compression_level_interval", (0.8, 0.99))
    if not 0 <= levels[0] <= levels[1] <= 1:
        raise section.refusal("compression_level_interval", "levels are from 0 to 1")
    codecs: list[Any] = []
    for name in section.get("compression_codecs", ["opus"]):
        if name == "gsm":
            codecs.append(augment.Codec(name))
        elif name in _SOUNDFILE_FORMATS:
            codecs.append(augment.OnWaveform(_SoundfileCodec(name, levels, sample_rate)))
        else:
            raise section.refusal("compression_codecs", "list some of opus, mp3, vorbis and gsm")
    return augment.OneOf(codecs, weights=section.get("compression_codec_weights") or None, p=p)


def _interval(section: Section, key: str, default: tuple[float, float]) -> tuple[float, float]:
    value = section.get(key, default)
    ends = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or ends[0] > ends[1]:
        raise section.refusal(key, "give [lowest, highest]")
    return ends[0], ends[1]


@dataclass(frozen=True)
class _Saturation:
    """Limits a clip to a level below its peak, or below full scale, at a multiple of its rate."""

    gain_db: tuple[float, float]
    is_hard: bool
    follows_peak: bool
    sample_rate: int
    oversampling: int

    def __call__(self, waveform: Any, random: np.random.Generator) -> Any:
        rate, high_rate = self.sample_rate, self.sample_rate * self.oversampling
        samples = resample(waveform.numpy(), rate, high_rate, "torchaudio")
        if (peak := float(np.abs(samples).max(initial=0))) < _SILENT_PEAK:
            return waveform
        db = random.uniform(*self.gain_db)
        level = (peak if self.follows_peak else 1) * 10 ** (-db / 20 * (abs(db) >= _MIN_GAIN_DB))
        samples = samples.clip(-level, level) if self.is_hard else np.tanh(samples / level) * level
        return resample(samples, high_rate, rate, "torchaudio")


@dataclass(frozen=True)
class _SoundfileCodec:
    """A level is libsndfile's, and `augment.Codec` at a like bit rate does other damage."""

    name: str
    levels: tuple[float, float]
    sample_rate: int

    def __call__(self, waveform: Any, random: np.random.Generator) -> Any:
        (container, subtype), file = _SOUNDFILE_FORMATS[self.name], io.BytesIO()
        options = {"format": container, "compression_level": random.uniform(*self.levels)}
        rate = self.sample_rate
        coded_rate = _OPUS_RATES[-1] if self.name == "opus" and rate not in _OPUS_RATES else rate
        samples = resample(waveform.numpy(), rate, coded_rate)
        soundfile.write(file, samples, coded_rate, subtype, **options)
        file.seek(0)
        samples, _ = soundfile.read(file, len(samples), dtype="float32", fill_value=0)
        return resample(samples, coded_rate, rate)[: len(waveform)]


_MAKERS: dict[str, Callable[[Section, int, float], Any]] = {
    "lowpass": _low_pass,
    "clipping": _clipping,
    "compression": _compression,
}

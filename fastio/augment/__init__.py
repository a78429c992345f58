"""Transforms for `SpeechDataset(augment=[...])`; docs/augmentation.md describes them."""

from fastio.augment.codecs import Codec
from fastio.augment.custom import OnFeatures, OnWaveform
from fastio.augment.degrading import Clip, LowPass
from fastio.augment.levels import Dither, Gain, Loudness, PeakNormalize, WhiteNoise
from fastio.augment.mixing import Noise, Reverb
from fastio.augment.one_of import OneOf
from fastio.augment.spec_augment import SpecAugment
from fastio.augment.speed import Speed
from fastio.augment.trimming import TrimSilence

__all__ = [
    "Clip",
    "Codec",
    "Dither",
    "Gain",
    "Loudness",
    "LowPass",
    "Noise",
    "OnFeatures",
    "OnWaveform",
    "OneOf",
    "PeakNormalize",
    "Reverb",
    "SpecAugment",
    "Speed",
    "TrimSilence",
    "WhiteNoise",
]

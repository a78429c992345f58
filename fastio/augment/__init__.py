"""Transforms for `SpeechDataset(augment=[...])`; docs/augmentation.md describes them."""

from fastio.augment.custom import OnFeatures, OnWaveform
from fastio.augment.levels import Dither, Gain, Loudness, PeakNormalize, WhiteNoise
from fastio.augment.mixing import Noise, Reverb
from fastio.augment.spec_augment import SpecAugment
from fastio.augment.speed import Speed
from fastio.augment.trimming import TrimSilence

__all__ = [
    "Dither",
    "Gain",
    "Loudness",
    "Noise",
    "OnFeatures",
    "OnWaveform",
    "PeakNormalize",
    "Reverb",
    "SpecAugment",
    "Speed",
    "TrimSilence",
    "WhiteNoise",
]

"""Measures fastio and an oracle against the float64 reference."""

from collections import defaultdict
from functools import cache

import numpy as np
import soundfile
import soxr

import fastio
from fastio import _core
from tests.features.reference import REFERENCES


@cache
def real_speech(data, sample_rate):
    """Every LJSpeech and LibriSpeech clip, as 16-bit samples at this rate."""
    paths = sorted([*data.glob("ljspeech/wavs/*.wav"), *data.glob("librispeech/**/*.flac")])
    clips = [soxr.resample(*soundfile.read(path), sample_rate) for path in paths]
    return [(np.round(clip * 32768) / 32768).astype(np.float32) for clip in clips]


def largest_errors(name, clips, oracle_outputs):
    """The largest absolute error of the oracle, and of fastio at each SIMD level."""
    features, errors = fastio.Features.preset(name, needs_statistics=False), defaultdict(float)
    level_before = _core.simd_level()
    for clip, oracle_output in zip(clips, oracle_outputs, strict=True):
        exact = REFERENCES[name](clip.astype(np.float64))
        results = {"oracle": oracle_output}
        for level in _core.supported_simd_levels():
            _core.set_simd_level(level)
            results[level] = features(clip)
        _core.set_simd_level(level_before)
        for source, result in results.items():
            assert result.shape == exact.shape, source
            errors[source] = np.max([errors[source], np.abs(np.asarray(result) - exact).max()])
    return dict(errors)

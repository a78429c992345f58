import librosa
import numpy as np
import pytest
import soxr
from numpy.testing import assert_allclose

from fastio.audio.resample import native_resampler, resample

NATIVE_PAIRS = [
    *[(rate, 16000) for rate in (8000, 11025, 22050, 24000, 32000, 44100, 48000, 96000)],
    *[(rate, 22050) for rate in (16000, 24000, 44100, 48000)],
    (44100, 24000),
    (44100, 48000),
    (8000, 44100),
]


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize(("from_rate", "to_rate"), [*NATIVE_PAIRS, (35467, 16000), (44100, 100)])
def test_matches_librosa_from_first_sample_to_last(simd_level, from_rate, to_rate):
    is_native = native_resampler(from_rate, to_rate) is not None
    assert is_native == ((from_rate, to_rate) in NATIVE_PAIRS)
    for length in [1, 2, 3, 220, 441, 442, 443, 1323, 4801, 150_001]:
        samples = noise(length)
        expected = librosa.resample(samples, orig_sr=from_rate, target_sr=to_rate)
        assert_allclose(resample(samples, from_rate, to_rate), expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize(("from_rate", "to_rate"), [(48000, 16000), (44100, 16000), (48000, 22050)])
def test_passband_and_rejection_are_soxrs(simd_level, from_rate, to_rate):
    def gain_db(convert, hertz):
        tone = np.sin(2 * np.pi * hertz / from_rate * np.arange(2 * from_rate)).astype(np.float32)
        steady = convert(tone, from_rate, to_rate)[to_rate // 2 :][:to_rate].astype(np.float64)
        return 10 * np.log10(2 * np.mean(steady**2))

    for hertz in np.round(np.linspace(0.01, 0.91, 8) * to_rate / 2):
        assert gain_db(resample, hertz) == pytest.approx(gain_db(soxr.resample, hertz), abs=1e-4)
    for hertz in np.round(np.linspace(to_rate / 2 + 1, from_rate / 2 - 1, 16)):
        assert gain_db(resample, hertz) < -120


def test_channels_are_converted_alone():
    samples = noise(5000, 3).T
    converted = resample(samples, 44100, 16000)
    assert converted.flags.c_contiguous
    assert np.array_equal(converted, [resample(row, 44100, 16000) for row in samples])


def test_equal_rates_change_nothing():
    samples = noise(10)
    assert resample(samples, 16000, 16000) is samples

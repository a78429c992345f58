import librosa
import numpy as np
import pytest
import soundfile
import soxr
import torch
import torchaudio
from numpy.testing import assert_allclose

import fastio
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
    is_native = native_resampler(from_rate, to_rate, "soxr") is not None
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


@pytest.mark.parametrize(("from_rate", "to_rate"), [*NATIVE_PAIRS, (17600, 16000), (44100, 100)])
def test_matches_torchaudio_from_first_sample_to_last(simd_level, from_rate, to_rate):
    theirs = torchaudio.transforms.Resample(from_rate, to_rate)
    for length in [1, 2, 3, 220, 441, 442, 443, 1323, 20_001]:
        samples = noise(2, length)
        ours = resample(samples, from_rate, to_rate, "torchaudio")
        assert_allclose(ours, theirs(torch.from_numpy(samples)), rtol=0, atol=1e-6)


def test_a_length_that_torchaudio_rounds_down_is_rounded_down():
    samples = noise(441 * 2000 + 317)  # Gives 320,115.011 samples, and float32 drops the rest.
    expected = torchaudio.functional.resample(torch.from_numpy(samples), 44100, 16000)
    assert len(resample(samples, 44100, 16000, "torchaudio")) == len(expected) == 320_115


@pytest.mark.parametrize("suffix", ["wav", "mp3", "opus"])
def test_load_gives_torchaudios_filter_every_band_of_the_file(tmp_path, suffix):
    path, kind = tmp_path / f"a.{suffix}", ("OPUS", None, "OGG") if suffix == "opus" else ()
    soundfile.write(path, noise(48000) / 4, 48000, *kind)
    expected = torchaudio.transforms.Resample(48000, 16000)(fastio.load(path)[0])
    ours, rate = fastio.load(path, sample_rate=16000, resampler="torchaudio")
    assert rate == 16000
    assert_allclose(ours, expected, rtol=0, atol=1e-6)
    with pytest.raises(fastio.errors.SettingError, match=r"resampler must be one of .*'kaiser'"):
        fastio.load(path, sample_rate=16000, resampler="kaiser")

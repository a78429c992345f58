import numpy as np
import pyloudnorm
import pytest
import torch

import fastio
from fastio import augment
from fastio.errors import SettingError
from tests.augment.helpers import decibels, read, waveforms_of, write
from tests.cache.helpers import epoch, precompute
from tests.loading.helpers import assert_same_batches, dataset_of

RATES = [8000, 16000, 22050, 44100, 48000]


def lufs_of(samples, rate):
    return pyloudnorm.Meter(rate).integrated_loudness(samples.astype(float))


@pytest.mark.parametrize("rate", RATES)
def test_bursts_with_pauses_reach_pyloudnorms_loudness(tmp_path, rate):
    random, records = np.random.default_rng(rate), []
    for number, seconds in enumerate([0.4, 0.47, 1.04, 3.26, 9]):
        time = np.arange(round(seconds * rate)) / rate
        tones = sum(np.sin(2 * np.pi * hz * time) for hz in random.uniform(40, 3900, 4))
        levels = random.choice([0, 0.001, 0.02, 0.2], 20)
        levels[0] = 0.1
        records.append(
            write(tmp_path / f"{number}.wav", tones * levels[(2 * time).astype(int)], rate)
        )
    for ours in waveforms_of(dataset_of(records, augment=augment.Loudness(-20))):
        assert lufs_of(ours, rate) == pytest.approx(-20, abs=0.1)


def test_real_speech_reaches_pyloudnorms_loudness(data):
    for name in ("ljspeech", "librispeech"):
        dataset = fastio.SpeechDataset(fastio.Corpus(data / name)[:16], augment=augment.Loudness())
        for ours in waveforms_of(dataset):
            assert lufs_of(ours, dataset.sample_rate) == pytest.approx(-23, abs=0.1)


@pytest.mark.parametrize("seconds", [0.2, 3])
def test_the_standards_tone(tmp_path, seconds):
    """BS.1770: a sine of 997 Hz at full scale reads -3.01 LKFS."""
    tone = np.sin(2 * np.pi * 997 / 48000 * np.arange(48000 * seconds))
    record = write(tmp_path / "tone.wav", tone, 48000)
    [ours] = waveforms_of(dataset_of([record], augment=augment.Loudness(-23)))
    assert decibels(ours, tone) == pytest.approx(-23 + 3.01, abs=0.1)


def test_silence_stays_as_it_is(tmp_path):
    for level in (0, 1e-5):
        record = write(tmp_path / "quiet.wav", level * np.sin(np.arange(30000)))
        [ours] = waveforms_of(dataset_of([record], augment=augment.Loudness()))
        assert np.array_equal(ours, read(record))


@pytest.mark.parametrize("audio", [False, True])
def test_fixed_transforms_are_stored(records, tmp_path, audio):
    transforms = [augment.Loudness(), augment.Gain(db=3)]
    options = {"features": "hifigan", "audio": audio, "energy": True, "augment": transforms}
    expected, _ = epoch(dataset_of(records, **options))
    # A folder that has the untouched rows must not serve them.
    epoch(dataset_of(records, **{**options, "augment": ()}, cache=tmp_path))
    precompute(records, tmp_path, **options)
    for dataset in (fastio.SpeechDataset(tmp_path), dataset_of(records, **options, cache=tmp_path)):
        batches, counts = epoch(dataset)
        assert counts == (12, 0)
        assert_same_batches(batches, expected)
    rows = fastio.cached(dataset_of(records, **options), tmp_path / "items", key="a")
    assert torch.equal(
        fastio.collate(rows.__getitems__(range(5)))["features"], expected[0]["features"]
    )
    quieter = dataset_of(records, **{**options, "augment": augment.Loudness(-30)}, cache=tmp_path)
    assert epoch(quieter)[1] == (0, 12)


def test_further_transforms_start_from_the_stored_audio(records, tmp_path):
    precompute(records, tmp_path, augment=augment.Loudness(-30))
    for ours in waveforms_of(fastio.SpeechDataset(tmp_path, augment=augment.Gain(db=6))):
        assert len(ours) < 0.4 * 22050 or lufs_of(ours, 22050) == pytest.approx(-24, abs=0.1)


@pytest.mark.parametrize("transform", [augment.Loudness((-30, -20)), augment.Gain(db=1, p=0.5)])
def test_random_transforms_are_never_stored(records, tmp_path, transform):
    with pytest.raises(SettingError, match="never stored"):
        precompute(records, tmp_path, augment=transform)

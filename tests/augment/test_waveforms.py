import librosa
import numpy as np
import pytest
import scipy.signal
import scipy.stats
import soxr
import torch
import torchaudio

import fastio
from fastio import augment
from fastio.errors import AudioError, SettingError
from tests.augment.helpers import decibels, items_of, read, waveforms_of, write
from tests.loading.helpers import dataset_of, rows_of


def test_a_fixed_gain_is_torchaudios(records):
    dataset = dataset_of(records, augment=augment.Gain(db=7))
    for ours, record in zip(waveforms_of(dataset), records, strict=True):
        expected = torchaudio.functional.gain(torch.from_numpy(read(record)), 7)
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


def test_gains_are_uniform_in_decibels_and_come_with_their_probability(records):
    dataset = dataset_of(records[:1] * 600, augment=augment.Gain(db=(2, 8), p=0.7))
    gains = np.array([decibels(each, read(records[0])) for each in waveforms_of(dataset)])
    assert np.mean(gains > 1) == pytest.approx(0.7, abs=0.06)
    assert scipy.stats.kstest(gains[gains > 1], "uniform", (2, 6)).pvalue > 0.01


def test_peak_normalisation_is_librosas_and_leaves_silence(records, tmp_path):
    records = [*records, write(tmp_path / "silent.wav", np.zeros(500))]
    dataset = dataset_of(records, augment=augment.PeakNormalize())
    for ours, record in zip(waveforms_of(dataset), records, strict=True):
        np.testing.assert_allclose(ours, 0.95 * librosa.util.normalize(read(record)), rtol=1e-6)


def test_a_range_of_peaks_is_uniform_in_decibels(records):
    dataset = dataset_of(records[:1] * 400, augment=augment.PeakNormalize(peak=(0.01, 1)))
    peaks = 20 * np.log10([abs(each).max() for each in waveforms_of(dataset)])
    assert scipy.stats.kstest(peaks, "uniform", (-40, 40)).pvalue > 0.01


def test_dither_is_white_gaussian_and_independent_between_rows(tmp_path):
    silence = write(tmp_path / "silent.wav", np.zeros(50_001))
    first, second = waveforms_of(dataset_of([silence] * 2, augment=augment.Dither(std=0.01)))
    assert scipy.stats.kstest(first, "norm", (0, 0.01)).pvalue > 0.01
    for correlation in (
        scipy.signal.correlate(first, first)[len(first) :],
        scipy.signal.correlate(first, second),
    ):
        assert abs(correlation).max() < 0.03 * (first @ first)


@pytest.mark.parametrize("factor", [0.5, 0.9, 0.93, 0.937, 0.95, 1.1, 1.15, 2])
def test_speed_agrees_with_soxr_and_torchaudio(tmp_path, simd_level, factor):
    time = np.arange(20_000) / 16000
    tones = sum(0.2 * np.sin(2 * np.pi * hz * time) for hz in (110, 700, 1900))
    tones *= np.hanning(len(tones))
    record = write(tmp_path / "tones.wav", tones, 16000)
    (ours,) = waveforms_of(dataset_of([record], augment=augment.Speed(factors=[factor])))
    assert len(ours) == int(len(tones) / factor + 1e-6)
    np.testing.assert_allclose(ours, soxr.resample(tones, factor, 1)[: len(ours)], atol=1e-4)
    expected = torchaudio.functional.speed(torch.from_numpy(tones), 16000, factor)[0]
    np.testing.assert_allclose(ours, expected[: len(ours)], atol=2e-3)


def test_speeding_up_does_not_alias(tmp_path):
    tone = np.sin(2 * np.pi * 7400 / 16000 * np.arange(16000)) * np.hanning(16000)
    record = write(tmp_path / "high.wav", tone, 16000)
    (ours,) = waveforms_of(dataset_of([record], augment=augment.Speed(factors=[1.1])))
    assert decibels(ours, tone) < -75


def test_speed_draws_each_factor_and_budgets_hold(records):
    dataset = dataset_of(records * 10, augment=augment.Speed())
    loader, ratios = fastio.Loader(dataset, max_batch_seconds=5, shuffle=True), []
    for batch in [*loader, *loader]:
        assert batch["audio"].numel() <= 5 * 22050
        ratios += (
            dataset.corpus.durations[batch["index"].tolist()] * 22050 / batch["audio_lens"].numpy()
        ).tolist()
    factors, counts = np.unique(np.round(ratios, 2), return_counts=True)
    assert factors.tolist() == [0.9, 1.0, 1.1]
    assert scipy.stats.chisquare(counts).pvalue > 0.01
    assert loader.stats()["budget_overruns"] == 0


def test_speed_changes_neither_the_order_nor_the_number_of_batches(records):
    """That is why batches are planned for the slowest factor, and not for the one that is drawn."""
    drawn, slowest = (
        fastio.Loader(
            dataset_of(records * 5, augment=speed), max_batch_seconds=5, shuffle=True, seed=0
        )
        for speed in (augment.Speed(), augment.Speed(factors=[0.9]))
    )
    assert rows_of([*drawn, *drawn]) == rows_of([*slowest, *slowest])


def test_speed_comes_with_its_probability(records):
    dataset = dataset_of(records[:1] * 300, augment=augment.Speed(factors=[2], p=0.3))
    lengths = np.array(list(map(len, waveforms_of(dataset))))
    assert np.mean(lengths < lengths.max()) == pytest.approx(0.3, abs=0.08)
    assert dataset.padded_durations[0] * 22050 == pytest.approx(lengths.max())


def test_white_noise_has_the_level_that_is_drawn(tmp_path):
    silence = write(tmp_path / "silent.wav", np.zeros(5000))
    dataset = dataset_of([silence] * 200, augment=augment.WhiteNoise(db=(-60, -20)))
    levels = [20 * np.log10(each.std()) for each in waveforms_of(dataset)]
    assert scipy.stats.kstest(levels, "uniform", (-60, 40)).pvalue > 0.01


def test_a_fixed_length_must_hold_the_slowest_speed(tmp_path):
    record = write(tmp_path / "long.wav", np.zeros(28 * 16000), 16000)
    with pytest.raises(SettingError, match=r"long\.wav.*max_duration=27\b"):
        dataset_of([record], features="whisper", augment=augment.Speed())


@pytest.mark.parametrize("snr_db", [-5, 0, 20])
def test_noise_has_the_snr_that_was_asked_for(records, noises, snr_db):
    dataset = dataset_of(records, augment=augment.Noise(noises, snr_db=snr_db))
    for ours, record in zip(waveforms_of(dataset), records, strict=True):
        noise = ours - read(record)
        assert decibels(read(record), noise) == pytest.approx(snr_db, abs=0.001)
        assert abs(decibels(noise[:1000], noise[-1000:])) < 1.5  # It lasts to the end.


@pytest.mark.parametrize("samples", [80_000, 700_000])
def test_noise_is_torchaudios_mix_of_a_random_stretch(records, tmp_path, samples):
    noise = np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)
    write(tmp_path / "noise.wav", noise)
    dataset, starts = dataset_of(records, augment=augment.Noise(tmp_path, snr_db=3)), set()
    for ours, clean in zip(waveforms_of(dataset), map(read, records), strict=True):
        starts.add(start := scipy.signal.correlate(noise, ours - clean, "valid").argmax())
        parts = map(torch.from_numpy, (clean, noise[start : start + len(clean)]))
        expected = torchaudio.functional.add_noise(*parts, torch.tensor(3.0))
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert len(starts) == len(records)


def test_a_short_noise_can_be_added_once(records, tmp_path):
    write(tmp_path / "click.wav", np.full(100, 0.5))
    dataset, starts = (
        dataset_of(records, augment=augment.Noise(tmp_path, snr_db=6, repeat=False)),
        set(),
    )
    for ours, clean in zip(waveforms_of(dataset), map(read, records), strict=True):
        changed = np.flatnonzero(ours != clean)
        starts.add(changed[0])
        assert len(changed) == changed[-1] - changed[0] + 1 == 100
        assert decibels(clean, (ours - clean)[changed]) == pytest.approx(6, abs=0.001)
    assert len(starts) == len(records)


@pytest.mark.parametrize("kind", [augment.Noise, augment.Reverb])
def test_the_cache_of_sounds_is_bounded_and_changes_nothing(records, noises, monkeypatch, kind):
    expected = waveforms_of(dataset_of(records, augment=kind(noises)))
    monkeypatch.setattr("fastio.augment.mixing._CACHE_BYTES", 100_000)
    transform = kind(noises)
    for _ in range(2):
        for ours, theirs in zip(
            waveforms_of(dataset_of(records, augment=transform)), expected, strict=True
        ):
            assert np.array_equal(ours, theirs)
    cache, _ = transform._sounds.find(0, 22050)
    assert 0 < cache.size_bytes() <= 100_000
    assert not all(row in cache for row in range(4))


@pytest.mark.parametrize("kind", [augment.Noise, augment.Reverb])
def test_a_sound_that_fails_later_is_an_error_even_when_rows_are_skipped(records, tmp_path, kind):
    write(tmp_path / "sound.wav", np.ones(100))
    dataset = dataset_of(records, augment=kind(tmp_path), on_error="skip")
    (tmp_path / "sound.wav").unlink()
    with pytest.raises(AudioError, match=r"sound\.wav"):
        dataset[0]


def test_reverb_can_keep_the_delay_and_set_the_peak(records, tmp_path):
    response = np.random.default_rng(0).normal(0, 0.1, 500)
    write(tmp_path / "room.wav", response)
    dataset = dataset_of(records, augment=augment.Reverb(tmp_path, level="peak", align=False))
    for ours, clean in zip(waveforms_of(dataset), map(read, records), strict=True):
        expected = scipy.signal.fftconvolve(clean, response)[: len(clean)]
        np.testing.assert_allclose(ours, expected / abs(expected).max(), atol=1e-5)


def test_a_bad_noise_file_is_named_at_once(tmp_path):
    (tmp_path / "broken.wav").write_bytes(b"not audio at all")
    with pytest.raises(AudioError, match=r"broken\.wav"):
        augment.Noise(tmp_path)


@pytest.mark.parametrize("length", [1, 300, 9000, 50_000])
def test_reverb_is_scipys_convolution_at_the_same_power_and_time(
    records, tmp_path, simd_level, length
):
    response = np.random.default_rng(0).normal(0, 0.1, (length, 2))
    response *= np.exp(-5 * np.arange(length) / length)[:, None]
    response[delay := length // 10, 0] = 1
    write(tmp_path / "room.wav", response)
    dataset = dataset_of(records, augment=augment.Reverb(tmp_path))
    for ours, clean in zip(waveforms_of(dataset), map(read, records), strict=True):
        expected = scipy.signal.fftconvolve(clean, response[:, 0])[delay : delay + len(clean)]
        np.testing.assert_allclose(
            ours, expected / 10 ** (decibels(expected, clean) / 20), atol=1e-5
        )


def test_features_are_those_of_the_transformed_waveform(records, noises):
    transforms = [augment.Speed(), augment.Noise(noises), augment.Gain()]
    dataset = dataset_of(records, features="vits-mel", audio=True, energy=True, augment=transforms)
    for item in items_of(dataset):
        assert torch.equal(item["features"], fastio.Features.preset("vits-mel")(item["audio"]))
        assert torch.equal(item["energy"], fastio.Energy()(item["audio"], "vits-mel"))


def test_a_users_functions_run_at_both_stages(records):
    transforms = [
        augment.OnWaveform(lambda samples, random: samples.flip(0)),
        augment.OnFeatures(lambda values, random: values.numpy() + random.integers(1, 100)),
    ]
    mel = fastio.Features.preset("vits-mel")
    batch, added = (
        fastio.collate(
            dataset_of(records, features=mel, augment=transforms).__getitems__(range(12))
        ),
        set(),
    )
    for row, length, record in zip(batch["features"], batch["features_lens"], records, strict=True):
        change = row[:, :length] - mel(read(record)[::-1])
        added.add(number := round(change[0, 0].item()))
        assert (change - number).abs().max() < 1e-4
        assert not row[:, length:].any()
    assert len(added) > 6


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda samples, random: samples[1:], "same shape"),
        (lambda samples, random: None, "NoneType"),
        (lambda samples, random: samples * np.nan, "NaN"),
    ],
)
def test_a_users_function_is_checked(records, function, cause):
    with pytest.raises(SettingError, match=cause):
        dataset_of(records, augment=augment.OnWaveform(function))[0]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: augment.Gain(db=(3, -3)), "lowest, highest"),
        (lambda: augment.Gain(p=2), "p must"),
        (lambda: augment.Speed(factors=1.1), "lists"),
        (lambda: augment.Speed(factors=[0]), "factors"),
        (lambda: augment.Dither(std=float("nan")), "std"),
        (lambda: augment.PeakNormalize(over="file"), "over"),
        (lambda: [augment.PeakNormalize(over="segment"), augment.Speed()], "after Speed"),
        (lambda: augment.SpecAugment(time_width=1.5), "time_width"),
        (lambda: augment.SpecAugment.preset("espnet"), "nemo, lhotse"),
        (lambda: [abs], "OnWaveform"),
        (lambda: [augment.Gain], "instances"),
        (lambda: [augment.SpecAugment(key="mel"), augment.Gain()], "Gain comes too late"),
        (lambda: [augment.Gain(), augment.TrimSilence()], "TrimSilence comes too late"),
        (lambda: [augment.SpecAugment()], r"key= to be one of \['spec', 'mel'\]"),
    ],
)
def test_wrong_settings_are_refused(records, make, cause):
    with pytest.raises(SettingError, match=cause):
        dataset_of(records, features={"spec": "vits-linear", "mel": "vits-mel"}, augment=make())

import io
import pickle

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from lhotse.augmentation import Clipping
from numpy.testing import assert_allclose

import fastio
from fastio.augment import (
    Clip,
    Codec,
    Gain,
    LowPass,
    OneOf,
    PeakNormalize,
    SpecAugment,
    Speed,
    TrimSilence,
    codecs,
)
from fastio.errors import MissingDependencyError, SettingError
from tests.augment.helpers import decibels, items_of, read, waveforms_of, write
from tests.loading.helpers import assert_same_batches, dataset_of

CODECS = ["mulaw", "alaw", "opus", "mp3", "gsm"]


def changed(tmp_path, samples, rate, transform, **options):
    record = write(tmp_path / "clip.wav", samples, rate)
    return waveforms_of(dataset_of([record], augment=transform, **options))[0]


def voice(rate, seconds=1.5):
    """Harmonics of a gliding tone, which speech codecs can follow."""
    times = np.arange(int(seconds * rate) + 7) / rate
    phase = 2 * np.pi * (110 * times + 25 * times**2)
    tone = sum(np.sin(number * phase) / number for number in range(1, 19))
    return (0.2 * tone * np.sin(5 * times) ** 2).astype(np.float32)


@pytest.mark.parametrize("hz", [300, 3500, 7777.7, 11000])
def test_low_pass_is_scipys_kaiser_filter(records, simd_level, hz):
    count, beta = scipy.signal.kaiserord(100, 0.09 * hz / 11025)
    taps = scipy.signal.firwin(count | 1, 0.955 * hz, window=("kaiser", beta), fs=22050)
    for ours, record in zip(
        waveforms_of(dataset_of(records[:3], augment=LowPass(hz))), records, strict=False
    ):
        assert_allclose(ours, scipy.signal.fftconvolve(read(record), taps, "same"), atol=1e-6)


def test_low_pass_is_like_resampling_down_and_up_as_lhotse_does(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 32000).astype(np.float32)
    theirs = soxr.resample(soxr.resample(noise, 16000, 7000), 7000, 16000)
    ours = changed(tmp_path, noise, 16000, LowPass(3500))
    assert decibels(ours - theirs, theirs) < -25
    hertz, powers = scipy.signal.welch(ours[1000:-1000], 16000, ("kaiser", 16), 2048)
    assert powers[hertz > 3520].max() < 1e-9 * powers.max()
    assert np.array_equal(changed(tmp_path, noise, 16000, LowPass(8000)), noise)


def test_a_range_of_edges_is_drawn_from_evenly_in_octaves(tmp_path):
    impulse = np.eye(1, 2001, 1000)[0]
    rows = [write(tmp_path / "impulse.wav", impulse, 16000)] * 400
    # The middle tap of a filter is the part of the band that it passes.
    edges = [
        x[1000] * 8000 / 0.955 for x in waveforms_of(dataset_of(rows, augment=LowPass((500, 8000))))
    ]
    assert_allclose(
        np.quantile(np.log2(edges), [0, 0.25, 0.5, 1]), np.log2([500, 1000, 2000, 8000]), atol=0.25
    )


@pytest.mark.parametrize("db", [0, 3, 24])
def test_clip_is_lhotses_hard_clipping(records, simd_level, db):
    for ours, record in zip(
        waveforms_of(dataset_of(records[:3], augment=Clip(db))), records, strict=False
    ):
        assert_allclose(ours, Clipping(hard=True, gain_db=db)(read(record), 22050), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW"), ("gsm", "GSM610")]
)
def test_telephone_codecs_are_soundfiles(tmp_path, simd_level, name, subtype):
    every = np.append(np.arange(-32768, 32769) / 32768, [-0.0, -1e-9, 1e-9]).astype(np.float32)
    samples = np.append(every, voice(8000))
    shape = {"samplerate": 8000, "subtype": subtype, "format": "RAW"}
    soundfile.write(encoded := io.BytesIO(), samples, **shape)
    encoded.seek(0)
    expected = soundfile.read(encoded, len(samples), dtype="float32", channels=1, **shape)[0]
    assert np.array_equal(changed(tmp_path, samples, 8000, Codec(name)), expected)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 35467, 48000, 96000])
@pytest.mark.parametrize(
    ("name", "kbps"),
    [("opus", 8), ("opus", 14), ("opus", 64), ("mp3", 8), ("mp3", 32), ("mp3", 320), ("gsm", None)],
)
def test_a_codec_keeps_length_and_timing(tmp_path, rate, name, kbps):
    samples = voice(rate)
    ours = changed(tmp_path, samples, rate, Codec(name, kbps))
    assert len(ours) == len(samples)
    assert abs(scipy.signal.correlate(ours, samples).argmax() - len(samples) + 1) <= 2
    assert -90 < decibels(ours - samples, samples) < -3


@pytest.mark.parametrize("name", ["opus", "mp3"])
def test_more_bits_give_less_noise(tmp_path, name):
    samples = voice(16000)
    errors = [
        decibels(changed(tmp_path, samples, 16000, Codec(name, kbps)) - samples, samples)
        for kbps in (8, 16, 32)
    ]
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("transform", [*map(Codec, CODECS), LowPass(1000), Clip(6)], ids=repr)
def test_tiny_silent_and_loud_clips(tmp_path, transform):
    for count in (1, 2, 159, 1105):
        assert changed(tmp_path, np.full(count, 0.1), 22050, transform).shape == (count,)
    assert abs(changed(tmp_path, np.zeros(5000), 22050, transform)).max() < 1e-2
    loud = 8 * voice(8000)
    assert np.corrcoef(changed(tmp_path, loud, 8000, transform), loud)[0, 1] > 0.7
    filled = changed(tmp_path, loud[:3000], 22050, transform, segment_samples=4096)
    assert filled[2900:3000].any() and not filled[3000:].any()


def test_one_of_follows_its_weights_and_probabilities(records):
    inner = OneOf([Gain(db=20), Gain(db=40, p=0.5)])
    choice = OneOf([Gain(db=-20), Gain(db=60), inner], weights=[1, 0, 3], p=0.8)
    options = {"segment_samples": 64, "segment_start": "center"}
    [plain] = waveforms_of(dataset_of(records[:1], **options))
    rows = waveforms_of(dataset_of(records[:1] * 3000, augment=choice, **options))
    gains, counts = np.unique([round(decibels(row, plain)) for row in rows], return_counts=True)
    assert gains.tolist() == [-20, 0, 20, 40]
    assert_allclose(counts / 3000, [0.2, 0.35, 0.3, 0.15], atol=0.03)


def test_speed_within_one_of_is_planned_for_and_guarded(records):
    choice = OneOf([OneOf([Speed(factors=[0.8])]), Clip(3)])
    dataset = dataset_of(records, augment=choice, origin=True)
    assert_allclose(dataset.padded_durations, dataset.corpus.durations / 0.8)
    assert {item["speed"] for item in items_of(dataset)} == {0.8, 1}
    assert {
        item["audio_lens"]
        for item in items_of(dataset_of(records, augment=choice, segment_samples=999))
    } == {999}
    with pytest.raises(SettingError, match="timestamps"):
        dataset_of([{**records[0], "text": "<|0.00|>a"}], augment=choice)
    with pytest.raises(SettingError, match="must come after OneOf"):
        dataset_of(records, augment=OneOf([Speed(), PeakNormalize(over="segment")]))


@pytest.mark.parametrize("cache", [None, "memory"])
def test_threads_copies_and_caches_change_nothing(records, cache):
    choice = OneOf([Codec("opus", (6, 40)), Codec("mp3", (8, 64)), *map(Codec, CODECS)])
    transforms = [LowPass((2000, 9000), 0.5), Clip((0, 20), 0.5), choice]
    expected = list(
        fastio.Loader(dataset_of(records, augment=transforms), 2, seed=1, num_workers=0)
    )
    dataset = dataset_of(records, augment=pickle.loads(pickle.dumps(transforms)), cache=cache)
    for _ in range(2):
        assert_same_batches(fastio.Loader(dataset, 2, seed=1, num_workers=3), expected)


def test_fixed_degradations_are_stored_apart(records, tmp_path):
    for transform in (Codec("opus"), Codec("opus", 8), Codec("mp3"), LowPass(900), Clip(9)):
        expected = items_of(dataset_of(records[:2], augment=transform))
        for _ in range(2):
            stored = dataset_of(records[:2], augment=transform, cache=tmp_path)
            assert_same_batches(items_of(stored), expected)
    assert len(list(tmp_path.glob("audio*"))) == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Codec("aac"), "one of mulaw"),
        (lambda: Codec("gsm", 13), "one bit rate"),
        (lambda: Codec("opus", 16000), "from 6 to 256"),
        (lambda: Clip(-6), "counts down from the peak"),
        (lambda: LowPass(4), "hz must be"),
        (lambda: LowPass((4000, 3000)), "lowest, highest"),
        (lambda: OneOf([]), "list of transforms"),
        (lambda: OneOf(Gain()), "list of transforms"),
        (lambda: OneOf([SpecAugment()]), "of the waveform"),
        (lambda: OneOf([TrimSilence()]), "of the waveform"),
        (lambda: OneOf([Gain()], 0.5), "a number for each"),
        (lambda: OneOf([Gain()], [0]), "not all zero"),
        (lambda: OneOf([Gain(), Gain()], [2, -1]), "each of weights"),
    ],
)
def test_wrong_settings_are_refused(make, message):
    with pytest.raises(SettingError, match=message):
        make()


def test_opus_without_libopus_names_the_remedy(monkeypatch):
    monkeypatch.setattr(codecs, "libopus_candidates", lambda: ["libabsent.so"])
    monkeypatch.setattr(codecs, "_functions", codecs._functions.__wrapped__)
    with pytest.raises(MissingDependencyError, match="pip install av"):
        Codec("opus")

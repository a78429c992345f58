import os

import librosa
import numpy as np
import pytest
import scipy.stats
import soundfile
import torch

import fastio
from fastio import augment
from fastio.errors import AudioError, SettingError
from tests.augment.helpers import items_of, read, waveforms_of, write
from tests.loading.helpers import dataset_of, write_clips

SEGMENT, HOP = 8192, 256


def start_of(segment, clip):
    """Fails unless the segment is the clip's from a multiple of the hop, filled up with zeros."""
    padded = np.pad(clip, (0, max(len(segment) - len(clip), 0)))
    (start,) = (
        start
        for start in range(0, len(padded) - len(segment) + 1, HOP)
        if np.allclose(padded[start : start + len(segment)], segment, atol=1e-6)
    )
    return start


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize(
    ("suffix", "rate"), [("wav", 22050), ("flac", 22050), ("wav", 16000), ("ogg", 22050)]
)
def test_segments_start_on_a_frame_and_have_their_own_features(tmp_path, suffix, rate, cache):
    records = write_clips(tmp_path, 8, suffix=suffix, rate=rate)
    records += write_clips(tmp_path, 1, suffix=suffix, rate=rate, seconds=(0.1, 0.1), seed=1)
    records[0] |= {"offset": 0.1, "duration": 0.6}
    clips = waveforms_of(dataset_of(records, sample_rate=22050))
    dataset = dataset_of(
        records, features="hifigan", audio=True, segment_samples=SEGMENT, cache=cache
    )
    starts = [[], []]
    for epoch in (0, 1):
        for item, clip in zip(items_of(dataset, epoch=epoch), clips, strict=True):
            assert (item["audio_lens"], item["features_lens"]) == (SEGMENT, 32)
            assert torch.equal(item["features"], fastio.Features.preset("hifigan")(item["audio"]))
            starts[epoch].append(start_of(item["audio"].numpy(), clip))
    assert starts[0] != starts[1]


def test_every_start_is_as_likely_and_center_is_fixed(tmp_path):
    record = write(tmp_path / "ramp.wav", np.arange(SEGMENT + 6 * HOP + 100) / 2**15)
    options = {"features": "hifigan", "audio": True, "segment_samples": SEGMENT}
    starts = [each[0] * 2**15 for each in waveforms_of(dataset_of([record] * 700, **options))]
    values, counts = np.unique(starts, return_counts=True)
    assert values.tolist() == [HOP * frame for frame in range(7)]
    assert scipy.stats.chisquare(counts).pvalue > 0.01
    fixed = dataset_of([record], segment_start="center", **options)
    assert {fixed[0]["audio"][0].item() * 2**15 for _ in range(5)} == {3 * HOP}


@pytest.mark.parametrize("transforms", [[], [augment.PeakNormalize(over="segment")]])
def test_only_the_segment_is_read(tmp_path, transforms):
    samples = np.full(100_000, 0.5)
    samples[:40_000] = samples[60_000:] = np.nan  # Reading either end is an error.
    options = {"segment_samples": SEGMENT, "segment_start": "center", "augment": transforms}
    assert dataset_of([write(tmp_path / "clip.wav", samples)], **options)[0]["audio"].min() >= 0.5


def test_hifigan_scales_the_clip_and_bigvgan_the_segment(records):
    def segments(*transforms):
        options = {"features": "hifigan", "audio": True, "segment_samples": SEGMENT}
        return waveforms_of(dataset_of(records, augment=transforms, **options))

    hifigan, bigvgan = augment.PeakNormalize(), augment.PeakNormalize(over="segment")
    found = segments(), segments(hifigan), segments(bigvgan), segments(hifigan, bigvgan)
    for record, plain, by_clip, by_segment, by_both in zip(records, *found, strict=True):
        np.testing.assert_allclose(by_clip, plain * 0.95 / abs(read(record)).max(), rtol=1e-6)
        np.testing.assert_allclose(by_segment, plain * 0.95 / abs(plain).max(), rtol=1e-6)
        np.testing.assert_allclose(by_both, by_segment, rtol=1e-6)


def test_the_plan_counts_segments_whatever_the_speed(records):
    dataset = dataset_of(records, segment_samples=11025, augment=[augment.Speed(), augment.Gain()])
    loader = fastio.Loader(dataset, max_batch_seconds=2)
    assert [batch["audio"].shape for batch in loader] == [(4, 11025)] * 3


@pytest.mark.parametrize("transforms", [[], [augment.Gain(db=0)], [augment.Speed()]])
def test_frame_arrays_are_cut_in_step(records, transforms):
    numbers = [1.0 + np.arange(len(read(record)) // HOP) for record in records]
    corpus = fastio.Corpus.from_records(records).with_column("f0", numbers)
    corpus = corpus.with_column("units", [np.stack([n[::2], -n[::2]], 1) for n in numbers])
    corpus = corpus.with_column("voice", [np.ones(192)] * len(records))
    options = {"extra": {"units": 0, "voice": 0}, "frame_extras": {"f0": HOP, "units": 2 * HOP}}
    if any(isinstance(each, augment.Speed) for each in transforms):
        with pytest.raises(SettingError, match="out of step"):
            fastio.SpeechDataset(corpus, segment_samples=SEGMENT, augment=transforms, **options)
        transforms = [augment.PeakNormalize(peak=0.4), augment.Gain(db=0)]
    dataset = fastio.SpeechDataset(corpus, segment_samples=SEGMENT, augment=transforms, **options)
    clips = waveforms_of(fastio.SpeechDataset(corpus, augment=transforms))
    for item, clip, whole in zip(items_of(dataset), clips, numbers, strict=True):
        first = start_of(item["audio"].numpy(), clip) // HOP
        expected = np.pad(whole, (0, 32))[first : first + 32]
        assert item["f0"].tolist() == expected.tolist()
        assert item["units"].tolist() == np.stack([expected[::2], -expected[::2]], 1).tolist()
        assert item["voice"].shape == (192,)


def test_a_frame_array_with_another_hop_is_refused(records):
    corpus = fastio.Corpus.from_records(records[:1]).with_column("f0", [np.ones(900)])
    dataset = fastio.SpeechDataset(
        corpus, features="hifigan", segment_samples=SEGMENT, frame_extras="f0"
    )
    with pytest.raises(SettingError, match=r"clip0-0\.wav: its 'f0' has shape \[900\]"):
        dataset[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"segment_samples": 0}, "segment_samples"),
        ({"segment_samples": 100, "features": "hifigan"}, "too short"),
        ({"segment_start": "center"}, "need segment_samples"),
        ({"segment_samples": 100, "segment_start": 0}, "'random' or 'center'"),
        ({"segment_samples": 100, "frame_extras": ["f0"]}, "no one hop"),
        ({"segment_samples": 100, "frame_extras": {"f0": 64}}, "whole number"),
    ],
)
def test_wrong_settings_are_refused(records, options, cause):
    with pytest.raises(SettingError, match=cause):
        dataset_of(records, **options)


def with_silence(path, seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 20_000, 3)
    parts = [random.normal(0, std, n) for std, n in zip((1e-4, 0.1, 1e-4), lengths, strict=True)]
    soundfile.write(path, np.concatenate(parts), 22050)
    return {"path": str(path)}


def assert_trimmed_as_librosa_does(corpus, **settings):
    dataset = fastio.SpeechDataset(corpus, augment=augment.TrimSilence(**settings))
    clips, found = waveforms_of(fastio.SpeechDataset(corpus)), waveforms_of(dataset)
    for ours, clip in zip(found, clips, strict=True):
        np.testing.assert_array_equal(ours, librosa.effects.trim(clip, **settings)[0])
    np.testing.assert_allclose(dataset.padded_durations * 22050, list(map(len, found)))
    assert sum(map(len, found)) < sum(map(len, clips))
    assert dataset.corpus.ids == corpus.ids


def test_trimming_is_librosas_and_the_planner_knows_it(tmp_path):
    records = [with_silence(tmp_path / f"{n}.{'flac' if n % 2 else 'wav'}", n) for n in range(12)]
    records += [write(tmp_path / "silent.wav", np.zeros(700)), {**records[0], "offset": 0.2}]
    corpus = fastio.Corpus.from_records(records)
    assert_trimmed_as_librosa_does(corpus, top_db=40)
    assert_trimmed_as_librosa_does(corpus, top_db=30, frame_length=1023, hop_length=256)


def test_a_row_that_could_not_be_trimmed_never_comes_whole(tmp_path):
    rows = [with_silence(tmp_path / "here.wav", 0), {"path": str(tmp_path / "later.wav")}]
    strict, lenient = (
        dataset_of(rows, augment=augment.TrimSilence(), on_error=rule) for rule in ("raise", "skip")
    )
    with_silence(tmp_path / "later.wav", 1)
    with pytest.raises(AudioError, match=r"later\.wav.*(No such file|not exist)"):
        strict[1]
    assert [item["index"] for item in lenient.__getitems__([0, 1])] == [0]


def test_trimming_real_speech(data):
    paths = sorted((data / "ljspeech" / "flac").glob("*.flac"))[:8]
    corpus = fastio.Corpus.from_records({"path": str(path)} for path in paths)
    assert_trimmed_as_librosa_does(corpus, top_db=25)


def test_trims_are_remembered_until_the_file_changes(tmp_path, monkeypatch):
    def seconds():
        return dataset_of([record], augment=augment.TrimSilence(top_db=40)).padded_durations[0]

    path = tmp_path / "clip.wav"
    record = with_silence(path, 0)
    first, status = seconds(), path.stat()
    with monkeypatch.context() as patch:
        patch.delattr("fastio.augment.trimming.decode")
        assert seconds() == first
    soundfile.write(path, np.full(soundfile.info(path).frames, 0.5), 22050)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert seconds() == soundfile.info(path).duration > first

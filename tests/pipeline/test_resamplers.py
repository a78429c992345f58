import librosa
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from torch.utils.data import ConcatDataset, Subset

import fastio
from fastio import Features, SpeechDataset
from fastio.errors import SettingError
from tests.loading.helpers import dataset_of, write_clips


def converted(record, rate, resampler):
    samples, own_rate = soundfile.read(record["path"], dtype="float32")
    if resampler == "soxr":
        return torch.from_numpy(librosa.resample(samples, orig_sr=own_rate, target_sr=rate))
    return torchaudio.transforms.Resample(own_rate, rate)(torch.from_numpy(samples))


def assert_resampled(dataset, records, resampler, key="audio", rate=24000):
    for row, record in enumerate(records):
        expected = converted(record, rate, resampler)
        torch.testing.assert_close(dataset[row][key], expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize("rate", [16000, 22050, 48000])
def test_f5_has_its_models_numbers_in_the_top_bins_too(tmp_path, rate):
    [record] = write_clips(tmp_path, 1, rate=rate)
    mel = torchaudio.transforms.MelSpectrogram(24000, 1024, hop_length=256, n_mels=100, power=1)
    expected = mel(converted(record, 24000, "torchaudio")).clamp(min=1e-5).log()
    ours = dataset_of([record], features="f5")[0]["features"]
    torch.testing.assert_close(ours, expected, rtol=0, atol=5e-3)
    assert Features.from_torchaudio(mel).resampler == "torchaudio"


@pytest.mark.parametrize(
    ("options", "resampler"),
    [
        ({"sample_rate": 24000}, "soxr"),
        ({"sample_rate": 24000, "resampler": "torchaudio"}, "torchaudio"),
        ({"features": "vocos", "audio": True}, "torchaudio"),
        ({"features": "vocos", "audio": True, "resampler": "soxr"}, "soxr"),
        ({"features": "bigvgan-24k", "audio": True, "resampler": "torchaudio"}, "torchaudio"),
        ({"features": "kaldi", "audio": {"audio": 24000}}, "torchaudio"),
    ],
)
def test_a_dataset_follows_its_argument_and_then_its_features(records, options, resampler):
    assert_resampled(dataset_of(records[:2], **options), records[:2], resampler)


def test_each_rate_follows_its_own_features_also_for_references(records):
    dataset = dataset_of(
        records[:2],
        features={"mel": "f5", "ssl": "w2v-bert"},
        audio={"audio": 24000, "low": 16000},
        reference=fastio.Reference(by=None),
    )
    assert_resampled(dataset, records[:2], "torchaudio")
    assert_resampled(dataset, records[:2], "soxr", "low", 16000)
    assert_resampled(dataset, records[1::-1], "torchaudio", "reference_audio")
    options = {"sample_rate": 24000, "resampler": "torchaudio"}
    dataset = dataset_of(records[:2], reference=fastio.Reference(by=None), **options)
    assert_resampled(dataset, records[1::-1], "torchaudio", "reference_audio")


def test_a_device_back_end_follows_the_features(records):
    dataset = dataset_of(records[:1], features="f5", audio=True)
    [batch] = fastio.Loader(dataset, 1, backend="torch", device="cpu")
    assert torch.equal(batch["audio"][0], dataset[0]["audio"])


def test_features_that_disagree_are_refused_only_if_a_clip_needs_resampling(records, tmp_path):
    features, cache = {"a": "f5", "b": "bigvgan-24k"}, tmp_path / "cache"
    assert dataset_of(write_clips(tmp_path, 1, rate=24000), features=features)[0]["a"].numel()
    dataset_of(records, sample_rate=24000, cache=cache)[0]
    dataset = dataset_of(records, features=features, audio=True, cache=cache, on_error="skip")
    with pytest.raises(SettingError, match=r'22050 Hz, not 24000.*resampler="soxr"'):
        dataset[0]
    assert dataset_of(records, features=features, resampler="soxr")[0]["a"].numel()


@pytest.mark.parametrize("store", ["audio", "features"])
def test_a_cache_serves_no_values_of_another_resampler(records, tmp_path, store):
    for resampler in ("soxr", "torchaudio", "soxr"):
        options = {"features": "f5", "energy": True, "resampler": resampler}
        ours = dataset_of(records, cache=fastio.Cache(tmp_path, store=store), **options)[0]
        for key in ("features", "energy"):
            assert torch.equal(ours[key], dataset_of(records, **options)[0][key])


@pytest.mark.parametrize(("made", "other"), [("soxr", "torchaudio"), ("torchaudio", "soxr")])
@pytest.mark.parametrize("options", [{"features": "f5", "audio": True}, {"sample_rate": 24000}])
def test_a_precomputed_folder_keeps_its_resampler(records, tmp_path, made, other, options):
    fastio.precompute(fastio.Corpus.from_records(records[:2]), tmp_path, resampler=made, **options)
    assert_resampled(SpeechDataset(tmp_path), records[:2], made)
    assert_resampled(SpeechDataset(tmp_path, resampler=made, **options), records[:2], made)
    for asked in ({"resampler": other}, {"features": Features.preset("f5", resampler=other)}):
        with pytest.raises(SettingError, match=f"Pass resampler='{made}'"):
            SpeechDataset(tmp_path, **asked)


def test_cached_outputs_follow_the_resampler(records, tmp_path):
    def double(batch):
        return {"double": 2 * batch["audio"], "double_lens": batch["audio_lens"]}

    for resampler in ("soxr", "torchaudio"):
        dataset = dataset_of(records[:2], sample_rate=24000, resampler=resampler)
        item = fastio.cached(dataset, tmp_path, fn=double, key="one")[0]
        assert torch.equal(item["double"], 2 * dataset[0]["audio"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"resampler": "soxr"}, "needs a rate"), ({"resampler": "sox", "features": "f5"}, "one of")],
)
def test_a_resampler_that_could_do_nothing_is_refused(records, options, message):
    with pytest.raises(SettingError, match=message):
        dataset_of(records, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"on_error": "skip"}, {"segment_samples": 800}, {"cache": "memory"}, {"audio": True}],
)
@pytest.mark.parametrize("other", ["wav", "opus"])
def test_clips_of_several_rates_need_a_chosen_one(tmp_path, options, other):
    records = write_clips(tmp_path, 2, rate=16000)
    kind = ("OPUS", None, "OGG") if other == "opus" else ()
    soundfile.write(tmp_path / f"high.{other}", np.zeros(9000), 48000, *kind)
    records.append({**records[0], "path": str(tmp_path / f"high.{other}")})
    for rows in (records, records[::-1]):
        dataset = dataset_of(rows, **options)
        for view in (dataset, Subset(dataset, [2]), ConcatDataset([dataset])):
            with pytest.raises(SettingError, match=r"Hz, not .* needs sample_rate="):
                list(fastio.Loader(view, 3))
    assert len(list(fastio.Loader(dataset_of(records, sample_rate=16000, **options), 3))) == 1

"""Means and deviations for each bin, and stacked frames in batches."""

import json
import struct

import numpy as np
import pytest
import soundfile
import torch
import transformers
from TTS.tts.layers.tortoise.arch_utils import TorchMelSpectrogram

import fastio
from fastio import Features
from fastio.errors import SettingError
from tests.cache.helpers import precompute
from tests.loading.helpers import dataset_of, write_clips

CLIP = np.random.default_rng(0).uniform(-0.5, 0.5, 8000).astype(np.float32)


def listed(values):
    return " ".join(map(repr, values.tolist()))


def cmvn_files(frames):
    sums, squares, bins = frames.sum(0), (frames**2).sum(0), frames.shape[1]
    matrix = np.array([[*sums, len(frames)], [*squares, 0]])
    wenet = {"mean_stat": sums.tolist(), "var_stat": squares.tolist(), "frame_num": len(frames)}
    funasr = (
        f"<Nnet>\r\n<Splice> {bins} {bins}\r\n[ 0 ]\r\n<AddShift> {bins} {bins}\r\n"
        f"<LearnRateCoef> 0 [ {listed(-frames.mean(0))} ]\r\n<Rescale> {bins} {bins}\r\n"
        f"<LearnRateCoef> 0 [ {listed(1 / frames.std(0))} ]\r\n</Nnet>\r\n"
    )
    return [
        funasr.encode("utf-8-sig"),
        json.dumps(wenet).encode(),
        f" [\n  {listed(matrix[0])}\n  {listed(matrix[1])} ]\n".encode(),
        b"\0BDM " + struct.pack("<bibi", 4, 2, 4, bins + 1) + matrix.tobytes(),
    ]


@pytest.mark.parametrize("name", ["sensevoice", "kaldi"])
def test_each_kind_of_cmvn_file_standardises_its_own_frames(name, tmp_path):
    frames = Features.preset(name, needs_statistics=False)(CLIP).double().numpy()
    for content in cmvn_files(frames):
        (tmp_path / "cmvn").write_bytes(content)
        features = Features.preset(name).with_cmvn(tmp_path / "cmvn")
        expected = (frames - frames.mean(0)) / frames.std(0)
        np.testing.assert_allclose(features(CLIP), expected, atol=1e-4)
        with pytest.raises(SettingError, match="cmvn does not fit"):
            Features.preset("parakeet").with_cmvn(tmp_path / "cmvn")


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff", b"{}", b"a [ 1 1\n2 0 ]\nb [ 1 1\n2 0 ]", b"[ 1 2 3 ]", b"<AddShift> [ 1 ]"],
)
def test_another_file_is_refused(content, tmp_path):
    (tmp_path / "cmvn").write_bytes(content)
    with pytest.raises(SettingError, match="cmvn is not"):
        Features.preset("kaldi").with_cmvn(tmp_path / "cmvn")


@pytest.mark.parametrize("n_fft", [2048, 1024])
def test_xtts_divides_by_its_mel_statistics(n_fft, tmp_path):
    torch.save(torch.linspace(-3, -9, 80), tmp_path / "mel_stats.pth")
    own = TorchMelSpectrogram(filter_length=n_fft, mel_norm_file=str(tmp_path / "mel_stats.pth"))
    features = Features.preset("xtts", n_fft=n_fft, std=torch.load(tmp_path / "mel_stats.pth"))
    expected = own(torch.from_numpy(CLIP)[None])[0]
    torch.testing.assert_close(features(CLIP), expected, atol=1e-4, rtol=0)


def test_a_batch_of_w2v_bert_has_the_extractors_values_and_mask(tmp_path):
    records = write_clips(tmp_path, 6, rate=16000, seconds=(0.2, 0.6))
    extractor = transformers.SeamlessM4TFeatureExtractor()
    own = extractor([soundfile.read(row["path"])[0] for row in records], sampling_rate=16000)
    features = Features.from_transformers(extractor)
    [batch] = fastio.Loader(dataset_of(records, features=features), 6)
    np.testing.assert_allclose(batch["features"], own["input_features"], atol=1e-3)
    assert batch["features_lens"].tolist() == own["attention_mask"].sum(1).tolist()
    granite = transformers.GraniteSpeechFeatureExtractor()
    assert Features.from_transformers(granite) == Features.preset("granite")


def test_statistics_and_stacks_are_precomputed_in_either_layout(tmp_path):
    records = write_clips(tmp_path, 3, rate=16000, seconds=(0.2, 0.6))
    first = Features.preset("sensevoice", mean=np.arange(560), std=2, pad_value=-1)
    features = {"first": first, "second": first.replace(time_major=False)}
    precompute(records, tmp_path / "cache", features=features, store="features")
    dataset = fastio.SpeechDataset(tmp_path / "cache")
    [batch], [fresh] = (
        fastio.Loader(each, 3) for each in (dataset, dataset_of(records, features=features))
    )
    assert dataset.features == features
    assert batch["first"].equal(fresh["first"]) and batch["first"].equal(fresh["second"].mT)


@pytest.mark.parametrize("name", ["sensevoice", "xtts"])
def test_a_preset_is_refused_without_its_checkpoints_statistics(name):
    bare = Features.preset(name, fmin=30)
    uses = [
        lambda: bare(CLIP),
        bare.module,
        lambda: fastio.SpeechDataset("never-opened", features=name),
        lambda: fastio.SpeechDataset("never-opened", features={"a": "nemo", "b": bare}),
    ]
    for use in uses:
        with pytest.raises(fastio.errors.SettingError, match=r"with_cmvn.*needs_statistics=False"):
            use()
    plain = bare.replace(needs_statistics=False)
    assert plain == bare.replace(std=1) == Features.preset(name, fmin=30, mean=0)
    torch.testing.assert_close(bare.replace(std=2)(CLIP), plain(CLIP) / 2)
    assert len(fastio.Energy()(CLIP, name)) == plain(CLIP).numel() // plain.bins

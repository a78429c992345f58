"""Checks that the CPU tests here and the GPU tests both run."""

import numpy as np
import soundfile
import torch
from torch.utils.data import ConcatDataset

import fastio
from fastio import augment
from fastio.features.presets import PRESETS
from tests.loading.helpers import dataset_of, write_clips

NOT_IN_DALI = ("kaldi", "lhotse", "kaldi-mfcc", "deepspeech", "wav2vec2")
NOT_IN_DALI += ("w2v-bert", "sensevoice", "granite")
BACKENDS_AND_PRESETS = [("torch", preset) for preset in PRESETS]
BACKENDS_AND_PRESETS += [("dali", preset) for preset in PRESETS if preset not in NOT_IN_DALI]


def varied_records(folder, rate):
    """Noise, a clip of silence, and one that is shorter than most windows."""
    records = write_clips(folder, 3, rate=rate) + write_clips(
        folder, 1, rate=rate, seconds=(0.033, 0.033), seed=1
    )
    soundfile.write(folder / "silence.wav", np.zeros(3000), rate)
    return [*records, {**records[0], "path": str(folder / "silence.wav")}]


def assert_close_batches(actual, expected, device="cpu", *, is_linear=False):
    """Within the tolerance that docs/gpu.md states."""
    actual, expected = list(actual), list(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            if not torch.is_tensor(value):
                assert ours[key] == value, key
                continue
            assert ours[key].device.type == device, key
            assert ours[key].is_contiguous(), key
            tolerance = 0
            if key == "features":
                tolerance = 1e-4 * value.max().item() if is_linear else 1e-2
                tolerance += 0.13 * (value.dtype != torch.float32)
                assert (ours[key].cpu() - value).float().abs().mean() <= tolerance / 100
            torch.testing.assert_close(ours[key].cpu(), value, rtol=0, atol=tolerance)


def check_front_end(records, features, backend, device):
    dataset = dataset_of(
        records, features=features, audio=True, tokenizer=fastio.Characters(), on_error="skip"
    )
    ours = fastio.Loader(dataset, 5, backend=backend, device=device)
    is_linear = bool(features.n_fft and not features.log)
    assert_close_batches(ours, fastio.Loader(dataset, 5), device, is_linear=is_linear)


def check_every_option(records, backend, device):
    """Batches of changing sizes, kept for two epochs, from two datasets with transforms."""
    options = {"features": "nemo", "audio": True, "pitch": True, "tokenizer": fastio.Characters()}
    options["augment"] = [augment.Speed(), augment.SpecAugment.preset("lhotse", time_warp=5)]
    dataset = ConcatDataset(
        [dataset_of(records[:4], **options), dataset_of(records[4:], **options)]
    )
    options = {"max_batch_seconds": 4, "shuffle": True, "seed": 0, "transform": _with_a_sum}
    options |= {"pad_to_seconds": 0.5, "pad_to_tokens": 16, "feature_dtype": torch.float16}
    options["pad_values"] = {"features": -3, "audio": 2, "tokens": 77, "pitch": -1}
    ours = fastio.Loader(dataset, backend=backend, device=device, **options)
    native = fastio.Loader(dataset, **options)
    assert_close_batches([*ours, *ours], [*native, *native], device)
    assert ours.stats()["padded_seconds"] == native.stats()["padded_seconds"]
    assert ours.stats()["stage_seconds"]["transfer"] > 0


def _with_a_sum(batch):
    return {**batch, "frames": batch["features_lens"].sum(), "width": batch["features"].shape[2]}

import random

import numpy as np
import pytest
import scipy.stats
import torch
from lhotse.dataset import SpecAugment as LhotseSpecAugment

import fastio
from fastio.augment import OnFeatures, SpecAugment
from fastio.augment.draws import Draws, epoch_key
from tests.augment.helpers import items_of, write
from tests.loading.helpers import dataset_of

ROWS, BINS = 1000, 80


@pytest.fixture
def masked(tmp_path):
    def run(transform, clean, *, time_major=True, rows=ROWS):
        """`[rows, T, bins]` from one `[T, bins]`."""
        shape = {"n_fft": 2 * BINS - 2, "hop_length": 2, "time_major": time_major}
        records = [write(tmp_path / "clip.wav", np.zeros(2 * len(clean) - 1))] * rows
        setting = OnFeatures(lambda *_: clean if time_major else clean.T)
        dataset = dataset_of(
            records, features=fastio.Features(**shape), augment=[setting, transform]
        )
        values = np.array([item["features"].numpy() for item in items_of(dataset)])
        return values if time_major else values.swapaxes(1, 2)

    return run


def assert_masked_alike(ours, theirs):
    """In how much of each row is covered, and in where, for bands of bins and of frames."""
    for axis in (1, 2):
        bands = ours.all(axis), theirs.all(axis)
        assert scipy.stats.ks_2samp(*(band.sum(1) for band in bands)).pvalue > 0.001
        np.testing.assert_allclose(*(band.mean(0) for band in bands), atol=0.08)
    assert np.array_equal(ours, ours.all(1)[:, None] | ours.all(2)[:, :, None])


@pytest.mark.parametrize("time_major", [False, True])
def test_masks_follow_nemos_formula(masked, time_major):
    generator, frames = np.random.default_rng(0), 300

    def bands(count, limit, size):
        widths = (generator.random((ROWS, count, 1)) * limit).astype(int)
        starts = (generator.random((ROWS, count, 1)) * (size - widths)).astype(int)
        return ((starts <= np.arange(size)) & (np.arange(size) < starts + widths)).any(1)

    theirs = bands(2, 27, BINS)[:, None] | bands(10, 0.05 * frames, frames)[:, :, None]
    ours = masked(SpecAugment.preset("nemo"), np.ones((frames, BINS)), time_major=time_major)
    assert_masked_alike(ours == 0, theirs)


@pytest.mark.parametrize("frames", [120, 800])
def test_masks_are_like_lhotses(masked, frames):
    random.seed(0)
    torch.manual_seed(0)
    clean = np.random.default_rng(0).integers(0, 2, (frames, BINS)).astype(np.float32)
    theirs = LhotseSpecAugment(time_warp_factor=None)(torch.from_numpy(clean).expand(ROWS, -1, -1))
    ours = masked(SpecAugment.preset("lhotse", time_warp=0), clean)
    assert_masked_alike(ours != clean, theirs.numpy() != clean)
    np.testing.assert_allclose(ours[ours != clean], clean.mean(), rtol=1e-5)


@pytest.mark.parametrize("time_major", [False, True])
def test_warping_is_torchs_bicubic_interpolation(masked, time_major):
    transform = SpecAugment(freq_masks=0, time_masks=0, time_warp=80)
    clean = np.random.default_rng(0).normal(size=(200, BINS)).astype(np.float32)
    draws = [Draws(epoch_key(0, 0)).branch(row).branch(1) for row in range(5000)]
    warps = transform.plan(np.full(5000, 200), BINS, draws).warps
    assert set(warps[:, 0]) == set(range(81, 120))
    assert set(warps[:, 1] - warps[:, 0]) == set(range(-80, 81))
    ours = masked(transform, clean, time_major=time_major, rows=20)
    for row, (frame, target) in zip(ours, warps.tolist(), strict=False):
        sides = torch.from_numpy(clean)[None, None].split([frame, 200 - frame], 2)
        expected = [
            torch.nn.functional.interpolate(side, (size, BINS), mode="bicubic")[0, 0]
            for side, size in zip(sides, (target, 200 - target), strict=True)
        ]
        np.testing.assert_allclose(row, torch.cat(expected), atol=2e-4)


@pytest.mark.parametrize("preset", ["nemo", "lhotse", "kaldi-mfcc", "whisper"])
def test_only_the_named_key_changes_and_only_within_its_length(records, preset):
    features = {"input": preset, "target": preset}
    transform = SpecAugment(fill=99, time_width=0.5, time_warp=5, key="input")
    loader = fastio.Loader(dataset_of(records, features=features, augment=transform), 12, seed=0)
    (batch,) = loader
    ours, clean = batch["input"], batch["target"]
    if fastio.Features.preset(preset).time_major:
        ours, clean = ours.mT, clean.mT
    for row, clean_row, length in zip(ours, clean, batch["input_lens"], strict=True):
        assert (row[:, :length] == 99).any()
        assert torch.equal(row[:, length:], clean_row[:, length:])
    assert not (clean == 99).any()
    assert loader.stats()["stage_seconds"]["augment"] > 0


def test_one_frame_is_enough(records):
    dataset = dataset_of(
        records, features="hifigan", segment_samples=256, augment=SpecAugment.preset("lhotse")
    )
    assert all(item["features"].isfinite().all() for item in items_of(dataset))

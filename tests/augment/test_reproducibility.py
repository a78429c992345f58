import os
import pickle
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

import fastio
from fastio import augment
from fastio.errors import AudioError, SettingError
from tests.augment.helpers import items_of, write
from tests.loading.helpers import assert_same_batches, dataset_of


def shift(values, random):
    return values + random.normal(0, 0.01)


@pytest.fixture(params=["masks", "segments", "everything", "everything in segments"])
def options(request, noises):
    options = {"features": "vits-mel", "audio": True, "pitch": True}
    if "segments" in request.param:
        options["segment_samples"] = 4096
    if request.param == "masks":
        options["augment"] = [augment.SpecAugment()]
    if "everything" in request.param:
        options["augment"] = [
            augment.Speed(),
            augment.Reverb(noises, p=0.3),
            augment.PeakNormalize(peak=(0.5, 0.9)),
            augment.Noise(noises, p=0.7),
            augment.Gain(),
            augment.Dither(),
            augment.OnWaveform(shift),
            augment.SpecAugment.preset("lhotse", time_warp=5),
            augment.OnFeatures(shift),
        ]
    return options


def by_row(batches):
    return {
        row.item(): features[:, :length]
        for batch in batches
        for row, features, length in zip(
            batch["index"], batch["features"], batch["features_lens"], strict=True
        )
    }


def count_equal(first, second):
    assert first.keys() == second.keys()
    return sum(torch.equal(first[row], second[row]) for row in first)


def test_threads_resumes_rebuilds_and_caches_change_nothing(records, options, tmp_path):
    def loader(dataset, workers=2):
        return fastio.Loader(dataset, 4, shuffle=True, seed=3, num_workers=workers)

    def two_epochs(batches):
        return [*batches, *batches]

    dataset = dataset_of(records, **options)
    expected = two_epochs(loader(dataset, 0))
    assert count_equal(by_row(expected[:3]), by_row(expected[3:])) <= 2
    assert_same_batches(two_epochs(loader(pickle.loads(pickle.dumps(dataset)), 5)), expected)

    stopped, resumed = loader(dataset), loader(dataset)
    list(islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert_same_batches(two_epochs(resumed), expected[2:])

    ours = loader(dataset)
    stock = DataLoader(
        ours.dataset, batch_sampler=ours.batch_sampler, collate_fn=ours.collate_fn, num_workers=1
    )
    assert_same_batches(two_epochs(stock), expected)

    cached = loader(dataset_of(records, cache=tmp_path, **options), 0)
    assert_same_batches(two_epochs(cached), expected)
    assert cached.stats()["cache_hits"] == len(records)
    assert_same_batches(
        two_epochs(loader(dataset_of(records, cache=tmp_path, **options))), expected
    )
    clean = {"features": "vits-mel", "audio": True, "pitch": True}
    assert_same_batches(
        loader(dataset_of(records, cache=tmp_path, **clean)), loader(dataset_of(records, **clean))
    )


def test_a_row_depends_on_its_seed_and_not_on_its_batch_or_rank(records, options):
    dataset = dataset_of(records, **options)
    alone = by_row(fastio.Loader(dataset, 1, seed=1))
    shards = [fastio.Loader(dataset, 3, shuffle=True, seed=1, rank=r, world_size=2) for r in (0, 1)]
    wrapped = ConcatDataset([Subset(dataset, range(7)), Subset(dataset, range(7, 12))])
    assert count_equal(alone, by_row([*shards[0], *shards[1]])) == 12
    assert count_equal(alone, by_row(fastio.Loader(wrapped, 5, seed=1))) == 12
    assert count_equal(alone, by_row(fastio.Loader(dataset, 1, seed=2))) <= 2


def test_bad_rows_leave_the_others_as_they_were(records, options, tmp_path):
    bad = [{"path": str(tmp_path / "gone.wav")}, write(tmp_path / "nan.wav", np.full(9000, np.nan))]
    bad.append(write(tmp_path / "short.wav", np.ones(9)))
    damaged = [*bad[:2], records[2], bad[2], *records[4:]]
    ours = by_row(fastio.Loader(dataset_of(damaged, on_error="skip", **options), 12, seed=1))
    expected = by_row(fastio.Loader(dataset_of(records, **options), 12, seed=1))
    if "segment_samples" in options:
        del ours[3]  # No clip is too short for a segment.
    else:
        with pytest.raises(AudioError, match=r"short\.wav: it is too short"):
            dataset_of(damaged, **options)[3]
    assert count_equal(ours, {row: expected[row] for row in (2, *range(4, 12))}) == 9


def test_a_subclass_with_its_own_items_follows_the_epoch(records):
    class Named(fastio.SpeechDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    corpus, options = fastio.Corpus.from_records(records), {"augment": augment.Gain()}
    loaders = [
        fastio.Loader(kind(corpus, **options), 4, seed=1) for kind in (Named, fastio.SpeechDataset)
    ]
    for _ in range(2):
        assert_same_batches(*loaders)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stock_dataloader_draws_anew_in_each_epoch_from_torchs_seed(records, workers):
    dataset = dataset_of(records, features="vits-mel", augment=augment.Gain())
    loader = DataLoader(dataset, 4, collate_fn=fastio.collate, num_workers=workers)
    torch.manual_seed(0)
    first, second = by_row(loader), by_row(loader)
    torch.manual_seed(0)
    assert (count_equal(first, second), count_equal(first, by_row(loader))) == (0, 12)
    assert not torch.equal(dataset[0]["features"], dataset[0]["features"])


def test_nothing_random_is_stored_but_stored_audio_can_be_augmented(records, options, tmp_path):
    corpus = fastio.Corpus.from_records(records)
    with pytest.raises(SettingError, match="never stored"):
        fastio.precompute(corpus, tmp_path / "frozen", progress=False, **options)
    with pytest.raises(SettingError, match="never stored"):
        fastio.cached(fastio.SpeechDataset(corpus, **options), tmp_path / "items", key="1")
    fastio.precompute(corpus, tmp_path / "clean", features="vits-mel", audio=True, progress=False)
    datasets = [fastio.SpeechDataset(each, **options) for each in (tmp_path / "clean", corpus)]
    assert_same_batches(*([fastio.collate(items_of(dataset))] for dataset in datasets))


def test_a_precomputed_folder_keeps_its_trimming(tmp_path):
    record = write(tmp_path / "clip.wav", np.pad(np.full(5000, 0.5), 9000))
    options = {"features": "vits-mel", "augment": augment.TrimSilence()}
    fastio.precompute(
        fastio.Corpus.from_records([record]), tmp_path / "out", progress=False, **options
    )
    stored = fastio.SpeechDataset(tmp_path / "out")
    assert torch.equal(stored[0]["features"], dataset_of([record], **options)[0]["features"])
    assert stored.padded_durations[0] < 0.4
    with pytest.raises(SettingError, match="cannot be trimmed"):
        fastio.SpeechDataset(tmp_path / "out", **options)


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.mark.parametrize("pitch", [False, True])
def test_only_pitch_needs_numba(records, noises, pitch):
    code = f"""
import sys, fastio
from fastio.augment import *
every = [TrimSilence(), Speed(), Reverb(sys.argv[2]), Loudness(), PeakNormalize(), Gain(), Dither()]
every += [OneOf([Codec("mp3")]), LowPass(3000), Clip(6)]
every += [WhiteNoise(), Noise(sys.argv[2]), SpecAugment.preset("lhotse")]
corpus = fastio.Corpus.from_records([{{"path": sys.argv[1]}}])
options = dict(features="hifigan", segment_samples=512, energy=True, pitch={pitch})
list(fastio.Loader(fastio.SpeechDataset(corpus, augment=every, **options)))
print("numba" in sys.modules)"""
    assert run_python(code, records[0]["path"], noises) == f"{pitch}\n"


def test_kernels_are_cached_where_the_install_and_home_are_read_only(tmp_path):
    package = shutil.copytree(
        Path(fastio.__file__).parent,
        tmp_path / "fastio",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file in a folder's place stops root too, which permissions do not.
    (package / "features" / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        **os.environ,
        "HOME": str(tmp_path / "home"),
        "FASTIO_CACHE_DIR": str(tmp_path / "cache"),
    }
    environment |= {"XDG_CACHE_HOME": environment["HOME"], "NUMBA_CACHE_DIR": ""}
    code = """
from fastio.features.pitch_kernels import pitch
print(pitch.cache_hits)"""
    outputs = [run_python(code, cwd=tmp_path, env=environment) for _ in range(2)]
    assert outputs == ["0\n", "1\n"]
    assert any((tmp_path / "cache" / "numba").rglob("*.nbi"))

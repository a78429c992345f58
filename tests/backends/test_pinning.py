"""The way to a GPU, with a simulated one in its place."""

import gc
import os
import time
import weakref

import pytest
import torch
from torch.utils.data import ConcatDataset

import fastio
from fastio.loader.device import gpu as gpu_calls
from fastio.loader.device.pinning import PinnedMemory
from tests.backends.helpers import assert_close_batches
from tests.backends.simulated_gpu import SimulatedGpu
from tests.loading.helpers import (
    assert_same_batches,
    dataset_of,
    eventually,
    vits_dataset,
    write_clips,
)

TO_THE_GPU = {"device": "cpu", "pin_memory": True}


@pytest.fixture
def gpu(monkeypatch):
    simulated = SimulatedGpu()
    monkeypatch.setattr(gpu_calls, "gpu_for", lambda device, pins: simulated)
    yield simulated
    assert not simulated.was_overrun


def tensors_of(batch):
    return [value for value in batch.values() if torch.is_tensor(value)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "shape",
    [{}, {"feature_dtype": torch.bfloat16, "pad_to_seconds": 0.5, "pad_values": {"mel": -9}}],
)
def test_a_delivered_batch_is_the_memory_that_the_job_wrote(records, gpu, shape, workers):
    dataset = ConcatDataset([vits_dataset(records[:6]), vits_dataset(records[6:12])])
    found = list(fastio.Loader(dataset, 4, num_workers=workers, pin_memory=True, **shape))
    assert_same_batches(found, fastio.Loader(dataset, 4, **shape))
    for batch in found:
        for key in ("audio", "spec", "mel"):
            assert gpu.live[batch[key].data_ptr()] == batch[key].nbytes
            assert batch[key]._base is not None  # torch follows copies from its own blocks only.
    assert gpu.staged_dtypes == {torch.int64}


@pytest.mark.parametrize("backend", ["native", "torch", "dali"])
def test_copies_start_from_the_memory_that_the_job_wrote(records, gpu, backend):
    dataset = dataset_of(records[:6], features="nemo", audio=True)
    found = fastio.Loader(dataset, 3, backend=backend, **TO_THE_GPU)
    assert_close_batches(found, fastio.Loader(dataset, 3))
    assert gpu.staged_dtypes == {torch.int64}


def test_a_row_that_fails_late_leaves_a_whole_pinned_batch(tmp_path, gpu):
    records = write_clips(tmp_path, 4, suffix="flac", seconds=(1, 2))
    os.truncate(records[2]["path"], 9000)
    dataset = dataset_of(records, on_error="skip")
    [batch] = fastio.Loader(dataset, 4, pin_memory=True)
    assert batch["index"].tolist() == [0, 1, 3]
    assert_same_batches([batch], fastio.Loader(dataset, 4))


def test_a_failed_allocation_is_that_batchs_error(records, gpu, monkeypatch):
    allocate, errors = gpu.allocate_pinned, [torch.cuda.OutOfMemoryError("no pinned memory")]

    def fail_once(size_bytes):
        if errors:
            raise errors.pop()
        return allocate(size_bytes)

    monkeypatch.setattr(gpu, "allocate_pinned", fail_once)
    batches = iter(fastio.Loader(dataset_of(records[:4]), 2, num_workers=1, pin_memory=True))
    with pytest.raises(torch.cuda.OutOfMemoryError):
        next(batches)
    assert next(batches)["index"].tolist() == [2, 3]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pinned_buffer_is_not_reused_before_its_copy_ends(records, gpu, workers):
    dataset = vits_dataset(records)
    gpu.is_stalled = True
    loader = fastio.Loader(dataset, 4, num_workers=workers, **TO_THE_GPU)
    found = list(loader)
    assert gpu.copies_done == gpu.host_waits == 0
    gpu.run()
    assert_same_batches(found, fastio.Loader(dataset, 4))


def test_the_simulation_shows_a_buffer_that_is_reused_too_early(records, gpu, monkeypatch):
    monkeypatch.setattr(PinnedMemory, "hold", lambda *arguments: None)
    with pytest.raises(AssertionError):
        test_a_pinned_buffer_is_not_reused_before_its_copy_ends(records, gpu, 0)


def test_a_pinned_buffer_is_reused_once_its_copy_has_ended(records, gpu):
    loader = fastio.Loader(vits_dataset(records), 4, num_workers=0, **TO_THE_GPU)
    list(loader)
    list(loader)
    blocks = len(gpu.blocks)
    list(loader)
    assert len(gpu.blocks) == blocks < len(gpu.sources) / 6


def test_the_step_waits_for_its_own_copy_and_marks_its_tensors(records, gpu):
    loader = fastio.Loader(vits_dataset(records), 8, **TO_THE_GPU)
    for step, batch in enumerate(loader, 1):
        count = len(tensors_of(batch))
        assert gpu.copies_awaited == step * count
        assert len(gpu.sources) == min(step + 1, len(loader)) * count
        assert gpu.marked[-count:] == [tensor.data_ptr() for tensor in tensors_of(batch)]


def megabytes(count, **options):
    def collate(rows):
        return torch.full((600_000,), rows[0], dtype=torch.uint8)  # Pinned, it takes 1 MiB.

    return fastio.Loader(range(count), collate_fn=collate, threads=True, **options)


def test_pinned_blocks_count_whole_towards_the_bound(gpu):
    options = {"num_workers": 1, "prefetch_factor": 20, "max_prefetch_bytes": 6 << 20}
    batches = iter(megabytes(40, pin_memory=True, **options))
    for _ in range(20):
        next(batches)
    assert eventually(lambda: len(gpu.live) >= 6)
    time.sleep(0.1)
    assert len(gpu.live) == 6


def test_a_stalled_copy_stream_cannot_pile_up_pinned_memory(gpu):
    gpu.is_stalled = True
    options = {"num_workers": 1, "prefetch_factor": 20, "max_prefetch_bytes": 6 << 20}
    loader, found = megabytes(40, **options, **TO_THE_GPU), []
    for batch in loader:
        found.append(batch)
        assert len(found) < 20 or len(gpu.live) <= 6 + 2  # One being built, and one being sent.
    gpu.run()
    assert [batch.unique().tolist() for batch in found] == [[number] for number in range(40)]


@pytest.mark.parametrize("workers", [0, 1])
def test_leaving_a_loop_whose_next_batch_is_an_error_frees_this_one(gpu, workers):
    def load(rows):
        return torch.full((8,), 1 / (1 - rows[0]))

    gc.disable()
    try:
        options = {"collate_fn": load, "threads": True, "num_workers": workers, **TO_THE_GPU}
        loader = fastio.Loader(range(2), lengths=[1, 1], **options)
        batch = weakref.ref(next(iter(loader)))
        assert batch() is None
        assert loader.state_dict()["progress"] == []  # The iterator is gone too.
    finally:
        gc.enable()


def test_close_frees_the_pinned_memory_after_its_copies(records, gpu):
    dataset = vits_dataset(records)
    gpu.is_stalled = True
    loader = fastio.Loader(dataset, 4, **TO_THE_GPU)
    found = list(loader)
    loader.close()
    assert gpu.blocks == []
    assert_same_batches(found, fastio.Loader(dataset, 4))


def test_a_pinned_batch_that_is_kept_outlasts_later_ones_and_close(records, gpu):
    dataset = vits_dataset(records)
    loader = fastio.Loader(dataset, 4, pin_memory=True)
    kept = [batch["mel"][1:] for batch in loader]
    list(loader)
    loader.close()
    for ours, batch in zip(kept, fastio.Loader(dataset, 4), strict=True):
        assert torch.equal(ours, batch["mel"][1:])


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, TO_THE_GPU])
def test_transform_runs_with_the_loaders_gpu_current(records, gpu, backend, options):
    dataset = dataset_of(records[:4], features="nemo")
    if backend == "torch":
        options = {**options, **TO_THE_GPU}
    loader = fastio.Loader(
        dataset, 2, transform=lambda _: gpu.is_current, backend=backend, **options
    )
    assert [(each, gpu.is_current) for each in loader] == [(True, False)] * 2


def test_find_budget_runs_its_steps_with_the_loaders_gpu_current(records, gpu):
    seen = set()
    options = {"protect": (), "batch_size": 2, **TO_THE_GPU}
    fastio.find_budget(lambda _: seen.add(gpu.is_current), dataset_of(records[:4]), **options)
    assert seen == {True}
    assert gpu.blocks == []


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_lens_on_host_are_not_copied(records, gpu, backend):
    masks = [fastio.augment.SpecAugment()]
    options = {"features": "nemo", "audio": True, "tokenizer": fastio.Characters()}
    dataset = dataset_of(records[:6], augment=masks, **options)
    options = {"seed": 0, "backend": backend, "lens_on_host": True}
    found = list(fastio.Loader(dataset, 3, **options, **TO_THE_GPU))
    assert_close_batches(found, fastio.Loader(dataset, 3, seed=0))
    for key, value in found[0].items():
        assert not torch.is_tensor(value) or (value.data_ptr() in gpu.marked) != ("_lens" in key)

    batch = next(iter(fastio.Loader(dataset, 3, device="meta", **options)))
    on_host = {key for key, value in batch.items() if torch.is_tensor(value) and value.is_cpu}
    assert on_host == {"features_lens", "audio_lens", "tokens_lens"}


def test_memory_from_dali_is_told_from_torchs(records):
    dataset = dataset_of(records[:2], features="nemo")
    for backend in ("dali", "torch"):
        [batch] = fastio.Loader(dataset, 2, backend=backend)
        assert gpu_calls.is_torch_allocated(batch["features"]) == (backend == "torch")

"""Races are forced by stalling one stream while the host and the other stream run on."""

import json
import os
import subprocess
import sys
from itertools import islice

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import fastio
from fastio.loader.device.gpu import copy_stream
from tests.backends import helpers
from tests.diagnose.test_gpu_timing import slow_batches
from tests.loading.helpers import dataset_of

pytestmark = pytest.mark.gpu

BATCHES = 24
each_backend = pytest.mark.parametrize("backend", ["native", "torch", "dali"])


def stall(stream, seconds):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(int(seconds * 2e9))


def numbered(first=0):
    """Batches of one size, so that each fits the buffers of the ones before."""
    numbers = range(first, first + BATCHES)
    return fastio.Loader(
        numbers,
        collate_fn=lambda rows: torch.full((1 << 20,), float(rows[0])),
        threads=True,
        num_workers=2,
        device="cuda",
    )


def extremes(batch):
    return torch.stack(batch.aminmax())


@pytest.fixture
def warm():
    """Fresh memory and first kernels make CUDA wait for the device, which would hide a race."""
    pinned = [torch.empty(1 << 20, pin_memory=True) for _ in range(2 * BATCHES)]
    del pinned
    list(map(extremes, list(numbered(first=1000))))
    torch.cuda.synchronize()


def assert_numbered(found):
    assert torch.stack(found).tolist() == [[number, number] for number in range(BATCHES)]


def test_a_pinned_buffer_is_not_reused_before_its_copy_ends(warm):
    """This also fails if the caller's stream does not wait for the copy."""
    copies = copy_stream(torch.device("cuda", torch.cuda.current_device()))
    stall(copies, 2)
    found = [extremes(batch) for batch in numbered()]
    assert not copies.query(), "the host waited for the copies"
    assert_numbered(found)


def test_device_memory_is_not_reused_while_a_step_reads_it(warm):
    stall(torch.cuda.current_stream(), 2)
    found = [extremes(batch) for batch in numbered()]
    assert not torch.cuda.current_stream().query(), "the host waited for the steps"
    assert_numbered(found)


def test_a_step_on_a_stream_of_its_own_waits_too(warm):
    stall(copy_stream(torch.device("cuda", torch.cuda.current_device())), 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_numbered([extremes(batch) for batch in numbered()])


def test_pinned_buffers_are_pooled():
    torch.cuda.init()  # There are no statistics before it.
    before = torch.cuda.host_memory_stats()["num_host_alloc"]
    for _ in range(4):
        for _ in numbered():
            torch.cuda.synchronize()
    assert torch.cuda.host_memory_stats()["num_host_alloc"] - before < BATCHES


def test_a_programs_own_copy_of_a_pinned_batch_is_safe(records):
    """Each copy starts inside a buffer, and its batch is dropped before the copy runs."""
    dataset = dataset_of(records, segment_samples=16000, segment_start="center")
    loader = fastio.Loader(dataset, 2, drop_last=True, pin_memory=True)
    assert all(batch["audio"].is_pinned() for batch in loader)
    stall(torch.cuda.current_stream(), 2)
    found = [{"audio": batch["audio"][1:].cuda(non_blocking=True)} for batch in loader]
    native = [{"audio": batch["audio"][1:]} for batch in fastio.Loader(dataset, 2, drop_last=True)]
    helpers.assert_close_batches(found, native, "cuda")


def test_close_frees_the_pinned_memory(records):
    loader = fastio.Loader(dataset_of(records), 8, device="cuda")
    list(loader)
    before = torch.cuda.host_memory_stats()["num_host_free"]
    loader.close()
    assert torch.cuda.host_memory_stats()["num_host_free"] > before


@each_backend
def test_lens_on_host_suit_packing(records, backend):
    dataset = dataset_of(records, features="nemo")
    batch = next(iter(fastio.Loader(dataset, 4, device="cuda", backend=backend, lens_on_host=True)))
    packed = pack_padded_sequence(batch["features"].mT, batch["features_lens"], True, False)
    assert packed.data.is_cuda


def test_everything_uses_the_loaders_gpu(records, tmp_path):
    """It tells something only on a machine with several GPUs."""
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    dataset, seen = dataset_of(records), set()

    def note(batch):
        seen.add(torch.cuda.current_device())
        return batch

    for batch in fastio.monitor(
        fastio.Loader(dataset, 4, device=device, transform=note), log=tmp_path / "log"
    ):
        assert batch["audio"].device == device
    fastio.find_budget(note, dataset, protect=(), batch_size=2, device=device)
    with torch.cuda.device(device):
        list(fastio.Loader(dataset, 4, transform=note))
    assert seen == {device.index}
    assert "gpu_step_seconds" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync"])
def test_bench_finds_every_route_right(allocator):
    done = subprocess.run(
        [sys.executable, "-m", "fastio", "bench", "--device", "cuda", "--rounds", "1", "--json"],
        env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": f"backend:{allocator}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert all("idle_share" in route for route in json.loads(done.stdout)["routes"].values())


def test_the_monitor_times_steps_in_the_stream(tmp_path):
    mask = torch.ones(4, 8, device="cuda").tril()
    batches = ({"attention_mask": mask} for _ in slow_batches(0.02))
    watched = fastio.monitor(batches, log=tmp_path / "log")
    for _ in watched:
        torch.cuda._sleep(400_000_000)
    verdict = watched.verdict()
    assert verdict.kinds == ["not_the_loader", "padding"]
    assert verdict.totals["padding"] == 1 - 10 / 32
    assert verdict.totals["gpu_peak_bytes"] > 0


@each_backend
def test_features_outlast_a_slow_step(records, backend):
    dataset = dataset_of(records, features="nemo", segment_samples=16000)
    found = []
    for batch in fastio.Loader(dataset, 4, seed=0, device="cuda", backend=backend):
        stall(torch.cuda.current_stream(), 0.05)
        found.append({key: batch[key].clone() for key in ("features", "features_lens")})
    native = [{key: batch[key] for key in found[0]} for batch in fastio.Loader(dataset, 4, seed=0)]
    helpers.assert_close_batches(found, native, "cuda")


@pytest.mark.parametrize(("backend", "preset"), helpers.BACKENDS_AND_PRESETS)
def test_presets_give_the_native_batches(tmp_path, backend, preset):
    features = fastio.Features.preset(preset, needs_statistics=False)
    helpers.check_front_end(
        helpers.varied_records(tmp_path, features.sample_rate), features, backend, "cuda"
    )


@each_backend
def test_every_option_together(records, backend):
    helpers.check_every_option(records[:12], backend, "cuda")


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"threads": False, "num_workers": 1}, {}])
def test_the_batch_that_is_sent_ahead_is_not_counted_as_delivered(records, options):
    dataset = dataset_of(records, features="vits-mel")
    loader = fastio.Loader(dataset, 8, seed=0, device="cuda", **options)
    resumed = fastio.Loader(dataset, 8, seed=0)
    found = list(islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    native = list(fastio.Loader(dataset, 8, seed=0))
    helpers.assert_close_batches(found, native[:2], "cuda")
    helpers.assert_close_batches(resumed, native[2:])


def test_a_step_on_its_own_stream_waits_for_what_transform_made_on_the_gpu(records):
    def late(batch):
        audio = batch["audio"].cuda()
        torch.cuda._sleep(200_000_000)
        return {"doubled": audio * 2}

    dataset = dataset_of(records[:8])
    with torch.cuda.stream(torch.cuda.Stream()):
        loader = fastio.Loader(dataset, 4, device="cuda", transform=late, num_workers=1)
        found = [batch["doubled"].cpu() for batch in loader]
    for ours, batch in zip(found, fastio.Loader(dataset, 4), strict=True):
        assert torch.equal(ours, batch["audio"] * 2)

"""Races are forced by stalling one stream while the host and the other stream run on."""

from itertools import islice

import pytest
import torch

import fastio
from fastio.loading.transfer import side_stream
from tests.backends import helpers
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
    copies = side_stream(torch.device("cuda", torch.cuda.current_device()))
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
    stall(side_stream(torch.device("cuda", torch.cuda.current_device())), 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_numbered([extremes(batch) for batch in numbered()])


def test_pinned_buffers_are_pooled():
    before = torch.cuda.host_memory_stats()["num_host_alloc"]
    for _ in range(4):
        for _ in numbered():
            torch.cuda.synchronize()
    assert torch.cuda.host_memory_stats()["num_host_alloc"] - before < BATCHES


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
    features = fastio.Features.preset(preset)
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

"""What trainers and `find_budget` do only on a GPU."""

import gc

import pytest
import torch
import torch.distributed
from torch.nn.parallel import DistributedDataParallel

import fastio
from tests.integrations.conftest import own_trainer_state

__all__ = ["own_trainer_state"]

pytestmark = pytest.mark.gpu

MIB = 1 << 20


@pytest.fixture
def small_gpu():
    """Leaves torch 2 GiB more than it holds."""
    gc.collect()
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    allowed_bytes = torch.cuda.memory_reserved() + 2048 * MIB
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / total_bytes)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture
def process_group(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_a_budget_still_fits_once_the_model_is_wrapped_for_several_gpus(small_gpu, process_group):
    layers = (torch.nn.Linear(2048, 2048, bias=False) for _ in range(24))  # 384 MiB
    model = torch.nn.Sequential(*layers).cuda()

    def step(module, rows):
        loss = module(torch.ones(1, 2048, device="cuda")).sum()
        activations = [torch.empty(16 * MIB, dtype=torch.uint8, device="cuda") for _ in range(rows)]
        loss.backward()
        module.zero_grad(set_to_none=False)
        del activations

    def most_rows(**options):
        search = {"protect": model, "device": "cuda", **options}
        limits = fastio.find_budget(lambda batch: step(model, len(batch)), range(999), **search)
        return limits["batch_size"]

    alone, shared = most_rows(ddp=False), most_rows()
    assert 42 <= alone - shared <= 50  # One copy of the gradients takes as much as 24 rows.
    wrapped = DistributedDataParallel(model)
    for _ in range(3):
        step(wrapped, shared)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        step(wrapped, alone)


def test_accelerate_delivers_monitored_and_shortened_loaders_on_the_gpu(tmp_path):
    from accelerate import Accelerator, skip_first_batches

    accelerator = Accelerator()
    planned = fastio.Loader(range(8), 2, lengths=range(8))
    for number, loader in enumerate([planned, torch.utils.data.DataLoader(range(8), 2)]):
        loader = accelerator.prepare(fastio.monitor(loader, log=tmp_path / f"{number}.jsonl"))
        seen = [
            (batch.device.type, batch.tolist(), accelerator.gradient_state.end_of_dataloader)
            for batch in skip_first_batches(loader, 2)
        ]
        assert seen == [("cuda", [4, 5], False), ("cuda", [6, 7], True)]

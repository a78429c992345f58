"""Scenarios under `accelerator.prepare`."""

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

import fastio
from fastio.errors import SettingError
from tests.distributed.job import ROWS, tensor_parallel_mesh
from tests.loading.helpers import rows_of


def run_table(job):
    accelerator, seen = Accelerator(cpu=True), {}
    for name, loader in job.table_loaders().items():
        loader, epochs, gathered, texts = accelerator.prepare(loader), [[], []], [], []
        for rows in epochs:
            for batch in loader:
                rows.append(batch["index"].tolist())
                gathered += accelerator.gather_for_metrics({"i": batch["index"]})["i"].tolist()
                texts += accelerator.gather_for_metrics(batch["text"])
        seen[name] = {"epochs": epochs, "length": len(loader), "gathered": gathered, "texts": texts}
    return seen


def run_substitutes(job):
    """Batches of one row, so that each bad file needs a substitute."""
    accelerator, seen = Accelerator(cpu=True), {"rows": [], "ids": [], "scalars": []}
    missing = {"path": str(job.folder / "missing.wav")}
    records = [each if row % 5 else each | missing for row, each in enumerate(job.records)]
    loader = job.loader(job.dataset(records, on_error="skip"), batch_size=1)
    for batch in accelerator.prepare(loader):
        seen["rows"] += accelerator.gather_for_metrics(batch["index"]).tolist()
        seen["ids"] += accelerator.gather_for_metrics(batch["ids"])
        seen["scalars"] += accelerator.gather_for_metrics(batch["index"][0]).tolist()
    return seen


def run_schedule(job):
    """The usual script: it sizes its schedule before `prepare`, and accumulates gradients."""
    seen = {}
    for name in ("stock", "fastio", "read_late"):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
        loader = job.loader(batch_size=5)
        if name == "stock":
            loader = DataLoader(job.dataset(), 5, collate_fn=fastio.collate)
        if name == "read_late":
            loader = accelerator.prepare(loader)
            total = 2 * -(-len(loader) // 4) * job.world_size
        else:
            total = 2 * -(-len(loader) // 4)
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total)
        model, optimizer, loader, scheduler = accelerator.prepare(
            model, optimizer, loader, scheduler
        )
        syncs, rates = [], []
        for batch in (batch for _ in range(2) for batch in loader):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["audio"][:, :1]).mean())
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            syncs.append(accelerator.sync_gradients)
            rates += [scheduler.get_last_lr()[0] / 1e-3] * accelerator.sync_gradients
        seen[name] = {"syncs": syncs, "rates": rates}
    return seen


def run_placement(job):
    class OnMeta(Accelerator):
        device = torch.device("meta")

    loaders = [OnMeta(cpu=True, device_placement=on).prepare(job.loader()) for on in (True, False)]
    return [next(iter(loader))["audio"].device.type for loader in loaders]


def run_resume(job):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(job.loader())
    loader.set_epoch(2)
    expected = rows_of(loader) + rows_of(loader)
    rest = accelerator.skip_first_batches(loader, 3)
    rest.set_epoch(2)
    skipped, ends = [], []
    for batch in rest:
        skipped.append(batch["index"].tolist())
        ends.append(accelerator.gradient_state.end_of_dataloader)
    assert len(rest) == len(skipped)
    accelerator.save_state(job.folder / "accelerate")
    return {"expected": expected, "resumed": skipped + rows_of(loader), "ends": ends}


def run_saved_state(job):
    config = DataLoaderConfiguration(use_stateful_dataloader=True)
    first, second = (Accelerator(cpu=True, dataloader_config=config) for _ in range(2))
    batches, resumed = iter(first.prepare(job.loader())), second.prepare(job.loader(seed=4))
    next(batches)
    first.save_state(job.folder / f"stateful{job.rank}")
    second.load_state(job.folder / f"stateful{job.rank}")
    return [rows_of(batches), rows_of(resumed)]


def run_foreign(job):
    seen = []
    for kind in (DataLoader, fastio.Loader):
        torch.manual_seed(0)
        loader = Accelerator(cpu=True).prepare(kind(range(ROWS), 8, shuffle=True))
        seen.append([batch.tolist() for batch in loader])
    return seen


def run_refusals(job):
    splitting = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(split_batches=True))
    stock = DataLoader(range(ROWS), batch_sampler=fastio.BucketSampler(range(ROWS), batch_size=4))
    accelerator, messages = Accelerator(cpu=True), []
    accelerator.prepare(job.loader())
    for attempt in (
        lambda: splitting.prepare(job.loader()),
        lambda: list(accelerator.prepare(stock)),
        lambda: accelerator.gather(torch.zeros(2, 1 + job.rank)),
    ):
        try:
            attempt()
        except SettingError as error:
            messages.append(str(error))
    return messages


def run_monitored(job):
    accelerator, seen = Accelerator(cpu=True), []
    for loader in (job.loader(), DataLoader([{"index": row} for row in range(96)], 8)):
        steps = []
        loader = fastio.monitor(loader, callback=lambda scalars, step, to=steps: to.append(step))
        _, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
        seen.append(rows_of(loader))
        assert steps[-1] == len(seen[-1])
    return seen


def run_tensor_parallel(job):
    """All ranks hold one replica. Accelerate makes such a mesh only on GPUs."""
    if not hasattr(Accelerator, "_prepare_device_mesh"):
        return None
    accelerator, mesh = Accelerator(cpu=True), tensor_parallel_mesh(job)
    accelerator._prepare_device_mesh = lambda: mesh
    stock = rows_of(accelerator.prepare(DataLoader([{"index": row} for row in range(ROWS)], 8)))
    try:
        accelerator.prepare(job.loader(rank=job.rank, world_size=job.world_size))
    except SettingError as error:
        refusal = str(error)
    return {"stock": stock, "rows": rows_of(accelerator.prepare(job.loader())), "refusal": refusal}

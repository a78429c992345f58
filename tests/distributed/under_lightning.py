"""Scenarios under Lightning's Trainer and Fabric."""

import lightning
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from torch.utils.data import DataLoader

import fastio
from tests.distributed.job import ROWS, digest
from tests.loading.helpers import rows_of


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.epochs, self.digests, self.validated = {}, [], []

    def training_step(self, batch):
        self.epochs.setdefault(self.current_epoch, []).append(batch["index"].tolist())
        self.digests.append(digest(batch))
        return self.layer(torch.ones(1)).sum()

    def validation_step(self, batch):
        self.log("rows", float(len(batch["index"])), on_step=True, sync_dist=True, batch_size=1)
        self.validated.append(batch["index"].tolist())

    def predict_step(self, batch):
        return batch["index"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(job, **options):
    return lightning.Trainer(
        accelerator="cpu",
        devices=job.world_size,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=job.folder,
        **{"max_epochs": 2, "enable_checkpointing": False, **options},
    )


def run_table(job):
    seen = {}
    for name, loader in job.table_loaders().items():
        model = Recorder()
        trainer(job).fit(model, loader)
        seen[name] = {"epochs": list(model.epochs.values()), "length": len(loader)}
    return seen


def run_validation(job):
    model = Recorder()
    trainer(job).validate(model, job.loader(shuffle=False), verbose=False)
    return model.validated


def run_resume(job):
    saver = ModelCheckpoint(
        job.folder / "lightning", "{step}", every_n_train_steps=1, save_top_k=-1
    )
    model, loader = Recorder(), job.loader(max_batch_seconds=10)
    trainer(job, callbacks=saver, enable_checkpointing=True).fit(model, loader)
    resumed = []
    for step in range(1, len(model.digests)):
        again = Recorder()
        checkpoint = job.folder / "lightning" / f"step={step}.ckpt"
        trainer(job).fit(again, job.loader(max_batch_seconds=10, seed=9), ckpt_path=checkpoint)
        resumed.append(again.digests)
    return {"expected": model.digests, "resumed": resumed}


def add_thousand(batch):
    return {**batch, "index": batch["index"] + 1000}


def run_predict(job):
    """Lightning always rebuilds these: from attributes, or from the arguments given in a hook."""

    def make():
        return job.loader(shuffle=False, transform=add_thousand, pad_values={"audio": 1})

    class WithHook(Recorder):
        def predict_dataloader(self):
            return make()

    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, batch_indices):
            assert [[row + 1000 for row in rows] for rows in batch_indices[0]] == predictions

    return [
        trainer(job, callbacks=Writer("epoch")).predict(Recorder(), make()),
        trainer(job, callbacks=Writer("epoch")).predict(WithHook()),
    ]


def run_foreign(job):
    items, seen = [{"index": row} for row in range(ROWS)], []
    for loader in (
        DataLoader([{"index": row + 1000} for row in range(ROWS)], 8, shuffle=True),
        fastio.Loader(items, 8, shuffle=True, transform=add_thousand, threads=True),
    ):
        model = Recorder()
        trainer(job).fit(model, loader)
        seen.append(list(model.epochs.values()))
    return seen


def run_fabric(job):
    fabric = lightning.Fabric(accelerator="cpu", devices=job.world_size)
    fabric.launch()
    loader = job.loader()
    wrapped = fabric.setup_dataloaders(loader)
    epochs, batches = [rows_of(wrapped), []], iter(wrapped)
    epochs[1] += rows_of(next(batches) for _ in range(3))
    resumed = job.loader()
    resumed.load_state_dict(loader.state_dict())
    epochs[1] += rows_of(fabric.setup_dataloaders(resumed))
    return {"epochs": epochs, "length": len(wrapped)}


def run_stock_loader(job):
    def make():
        sampler = fastio.BucketSampler(range(1, ROWS + 1), max_batch_length=900)
        return DataLoader([{"index": row} for row in range(ROWS)], batch_sampler=sampler)

    model = Recorder()
    trainer(job).fit(model, make())
    fabric = lightning.Fabric(accelerator="cpu", devices=job.world_size)
    fabric.launch()
    wrapped = fabric.setup_dataloaders(make())
    return {"lightning": [*model.epochs.values()], "fabric": [rows_of(wrapped), rows_of(wrapped)]}


def run_monitored(job):
    stock = DataLoader([{"index": row} for row in range(96)], 8)
    model, log = Recorder(), job.folder / "monitored.jsonl"
    trainer(job).fit(model, fastio.monitor(stock, log=log))
    fabric = lightning.Fabric(accelerator="cpu", devices=job.world_size)
    fabric.launch()
    return [model.epochs[0], rows_of(fabric.setup_dataloaders(fastio.monitor(stock, log=log)))]


def run_tensor_parallel(job):
    class Model(Recorder):
        def configure_model(self):
            pass

    sizes = {"data_parallel_size": 1, "tensor_parallel_size": job.world_size}
    model, strategy = Model(), lightning.pytorch.strategies.ModelParallelStrategy(**sizes)
    trainer(job, strategy=strategy).fit(model, job.loader(), job.loader(shuffle=False))
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda model, _: model, **sizes)
    fabric = lightning.Fabric(accelerator="cpu", devices=job.world_size, strategy=strategy)
    fabric.launch()
    return [model.epochs[0], rows_of(fabric.setup_dataloaders(job.loader()))]

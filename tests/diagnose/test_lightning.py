import csv
import importlib
import pickle
import time

import pytest
import torch
from torch.utils.data import DataLoader

from fastio.integrations.lightning_monitor import MonitorCallback
from tests.diagnose.loops import Delayed, records

pytestmark = pytest.mark.filterwarnings("ignore:.*(workers|LeafSpec|resuming|log_every_n_steps)")


def fit(package, folder, callback, row_seconds, *, ckpt_path=None, **options):
    lightning = importlib.import_module(package)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch, number):
            time.sleep(0.01 if row_seconds else 0.1)
            return self.layer(batch[0]).sum()

        def validation_step(self, batch, number):
            time.sleep(0.3)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=[callback],
        logger=lightning.loggers.CSVLogger(folder, name="", version="logs"),
        log_every_n_steps=4,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=False,
        **options,
    )
    loaders = DataLoader(Delayed(8, row_seconds)), DataLoader(Delayed(1))
    trainer.fit(Model(), *loaders, ckpt_path=ckpt_path)
    return trainer


def test_validation_is_not_a_wait_for_data(tmp_path):
    callback = pickle.loads(pickle.dumps(MonitorCallback(log=tmp_path / "run.jsonl")))
    fit("lightning.pytorch", tmp_path, callback, 0, max_epochs=2, val_check_interval=3)
    verdict = callback.verdict()
    assert verdict.kinds == ["not_the_loader"]
    assert (verdict.totals["steps"], verdict.totals["epochs"]) == (16, 2)
    with open(tmp_path / "logs" / "metrics.csv") as file:
        logged = list(csv.DictReader(file))
    assert [row["step"] for row in logged] == ["4", "8", "12", "16"]
    assert all(float(row["fastio/step_seconds"]) >= 0.1 for row in logged)


def test_a_slow_loader_under_the_older_package_name(tmp_path, capsys):
    callback = MonitorCallback()
    fit("pytorch_lightning", tmp_path, callback, 0.1, max_epochs=1, limit_val_batches=0)
    assert callback.verdict().totals["wait_share"] > 0.5
    assert "A perfect loader" in capsys.readouterr().out


def test_a_resumed_run_is_recorded(tmp_path):
    log, checkpoint = tmp_path / "run.jsonl", tmp_path / "last.ckpt"
    common = ("lightning.pytorch", tmp_path, MonitorCallback(log=log), 0.001)
    fit(*common, max_steps=3, limit_val_batches=0).save_checkpoint(checkpoint)
    fit(*common, max_steps=10, limit_val_batches=0, ckpt_path=checkpoint)
    assert len(records(log)) == 10

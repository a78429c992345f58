import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import fastio
from fastio.errors import SettingError
from tests.distributed.under_lightning import Recorder, trainer
from tests.loading.helpers import dataset_of, write_clips


@pytest.fixture
def trained(tmp_path):
    """Two epochs of three steps, from a new seed each time. It gives each batch's digest."""
    dataset = dataset_of(write_clips(tmp_path, 6, rate=8000), segment_samples=800)

    def train(name, start=None, *, saving=None, validates=False, **options):
        saving = saving or {"every_n_train_steps": 1}
        saver = ModelCheckpoint(tmp_path / name, "{step}", save_top_k=-1, **saving)
        model, job = Recorder(), SimpleNamespace(world_size=1, folder=tmp_path)
        loaders = [
            fastio.Loader(dataset, 2, shuffle=True),
            *[fastio.Loader(dataset, 6)] * validates,
        ]
        fit = trainer(job, callbacks=saver, enable_checkpointing=True, **options).fit
        fit(model, *loaders, ckpt_path=start and tmp_path / start)
        return model.digests

    return train


@pytest.mark.parametrize("options", [{}, {"max_epochs": None, "max_steps": 6, "validates": True}])
def test_a_run_goes_on_from_every_step_and_twice_in_a_row(trained, options):
    whole = trained("whole", **options)
    assert len(set(whole)) == 6
    for step in range(1, 6):
        assert trained(f"from{step}", f"whole/step={step}.ckpt", **options) == whole[step:]
        if step < 5:
            again = trained(f"again{step}", f"from{step}/step={step + 1}.ckpt", **options)
            assert again == whole[step + 1 :]


@pytest.mark.parametrize("options", [{}, {"validates": True}, {"max_epochs": None, "max_steps": 4}])
def test_a_run_with_a_limit_goes_on_from_every_step(trained, options):
    whole = trained("whole", limit_train_batches=2, **options)
    for step in range(1, 5):
        rest = trained(f"from{step}", f"whole/step={step}.ckpt", limit_train_batches=2, **options)
        assert rest == whole[step:]


@pytest.mark.parametrize("after_validation", [False, True])
def test_a_run_goes_on_from_an_epochs_end(trained, after_validation):
    options = {"saving": {"save_on_train_epoch_end": not after_validation}, "validates": True}
    whole = trained("whole", **options)
    assert trained("rest", "whole/step=3.ckpt", **options) == whole[3:]


def rows_trained(folder, rank, world_size, start=None, *, saves=None, loaders=1, **options):
    """One rank's rows in each epoch. The Loader is made in the hook, after the loop is restored."""

    class Model(Recorder):
        def train_dataloader(self):
            items = [{"index": row} for row in range(24)]
            place = {"rank": rank, "world_size": world_size, "seed": 0}
            made = [
                fastio.Loader(items, 2, shuffle=True, lengths=range(24), **place)
                for _ in range(loaders)
            ]
            return made if loaders > 1 else made[0]

        def training_step(self, batch):
            return super().training_step(batch[0] if loaders > 1 else batch)

    saver = ModelCheckpoint(folder / str(saves), "{step}", save_top_k=-1, every_n_train_steps=1)
    model, job = Model(), SimpleNamespace(world_size=1, folder=folder)
    saving = {"callbacks": saver, "enable_checkpointing": True} if saves else {}
    trainer(job, **saving, **options).fit(model, ckpt_path=start and folder / start)
    return model.epochs


def rows_in(shares, epoch, steps=None):
    return [row for share in shares for batch in share.get(epoch, [])[:steps] for row in batch]


@pytest.mark.parametrize(("before", "after"), [(1, 2), (3, 1), (2, 3)])
def test_a_run_on_another_world_size_gives_each_row_once(tmp_path, before, after):
    first = [rows_trained(tmp_path, rank, before, saves=f"a{rank}") for rank in range(before)]
    for step in (1, 6 // before, 12 // before - 1, 12 // before):
        start = f"a0/step={step}.ckpt"
        rest = [rows_trained(tmp_path, rank, after, start) for rank in range(after)]
        assert sorted(rows_in(first, 0, step) + rows_in(rest, 0)) == list(range(24)), step
        assert sorted(rows_in(rest, 1)) == list(range(24)), step


def test_a_run_on_another_world_size_is_resumed_again(tmp_path):
    rows_trained(tmp_path, 0, 1, saves="a")
    second = rows_trained(tmp_path, 0, 2, "a/step=6.ckpt", saves="b")
    assert rows_trained(tmp_path, 0, 2, "b/step=7.ckpt") == {0: second[0][1:], 1: second[1]}


def test_several_loaders_are_refused_another_world_size_within_an_epoch(tmp_path):
    rows_trained(tmp_path, 0, 1, saves="a", loaders=2)
    with pytest.raises(SettingError, match="resume on 1, or from the end of an epoch"):
        rows_trained(tmp_path, 0, 2, "a/step=6.ckpt", loaders=2)
    assert len(rows_trained(tmp_path, 0, 2, "a/step=12.ckpt", loaders=2)[1]) == 6


def test_a_monitored_loader_is_saved_and_resumed(tmp_path):
    def trained(start=None):
        torch.manual_seed(bool(start))
        loader = fastio.Loader([{"index": row} for row in range(8)], 2, True, lengths=range(8))
        saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        model, job = Recorder(), SimpleNamespace(world_size=1, folder=tmp_path)
        fit = trainer(job, callbacks=saver, enable_checkpointing=True).fit
        fit(model, fastio.monitor(loader, log=tmp_path / "run.jsonl"), ckpt_path=start)
        return model.digests

    assert trained()[3:] == trained(tmp_path / "step=3.ckpt")


def test_deepspeed_is_told_a_number_for_batches_of_varying_sizes(tmp_path, monkeypatch):
    """Lightning's own strategy, up to where it would start DeepSpeed's engine."""
    from lightning.pytorch.strategies import deepspeed

    class Strategy(deepspeed.DeepSpeedStrategy):
        def _initialize_deepspeed_inference(self, model):
            sizes.append(self.config["train_micro_batch_size_per_gpu"])

    for name in ("_DEEPSPEED_AVAILABLE", "_DEEPSPEED_GREATER_EQUAL_0_16"):
        monkeypatch.setattr(deepspeed, name, True, raising=False)
    monkeypatch.setitem(sys.modules, "deepspeed", mock.MagicMock(__version__="0.20.4"))
    sizes = []
    for options in ({"max_batch_length": 20}, {"batch_size": 3}):
        model, strategy = Recorder(), Strategy()
        model.trainer = trainer(SimpleNamespace(world_size=1, folder=tmp_path))
        loader = fastio.Loader(range(9), lengths=range(9), **options)
        model.trainer._data_connector.attach_data(model, loader)
        strategy.connect(model)
        strategy.precision_plugin = model.trainer.precision_plugin
        strategy._init_config_if_needed()
        strategy.init_deepspeed()
    assert sizes == [1, 3]


OWN_LAUNCHER = """
import sys, types, torch, fastio
from tests.distributed.under_lightning import Recorder, trainer
sampler = fastio.BucketSampler(range(32), batch_size=2)
loader = torch.utils.data.DataLoader([{"index": row} for row in range(32)], batch_sampler=sampler)
len(loader)
trainer(types.SimpleNamespace(world_size=2, folder=sys.argv[1])).fit(Recorder(), loader)
"""


def test_a_length_read_before_lightning_starts_the_ranks_is_refused(tmp_path):
    (script := tmp_path / "train.py").write_text(OWN_LAUNCHER)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, script, tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode != 0
    assert "read when 1 rank(s) shared the rows, and now 2" in done.stderr
    assert "estimated_stepping_batches" in done.stderr


def test_a_loader_keeps_its_threads_when_lightning_seeds_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("PL_SEED_WORKERS", "1")
    items = [{"index": row} for row in range(4)]
    loader = fastio.Loader(
        items,
        2,
        threads=True,
        transform=lambda batch: {**batch, "index": torch.tensor([os.getpid()])},
    )
    job = SimpleNamespace(world_size=1, folder=tmp_path)
    trainer(job).validate(Recorder(), loader, verbose=False)
    assert trainer(job).predict(Recorder(), loader) == [[os.getpid()]] * 2  # It is rebuilt.


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 3}])
def test_a_mix_goes_on_across_epochs_and_from_a_checkpoint(tmp_path, options):
    dataset = dataset_of(write_clips(tmp_path, 24, rate=8000), segment_samples=800)
    mix = fastio.Mix(dataset, by="speaker")

    def train(name, start=None):
        saver = ModelCheckpoint(tmp_path / name, "{step}", save_top_k=-1, every_n_train_steps=1)
        model, job = Recorder(), SimpleNamespace(world_size=1, folder=tmp_path)
        fit = trainer(job, callbacks=saver, enable_checkpointing=True, **options).fit
        fit(model, loader := fastio.Loader(mix, 2, steps=4), ckpt_path=start and tmp_path / start)
        passes = sum(part["passes"] for part in loader.stats()["parts"].values())
        return model.digests, passes

    whole, passes = train("whole")
    assert passes * 8 == 2 * len(whole)
    for step in (2, 3, 4, 5):
        assert train(f"from{step}", f"whole/step={step}.ckpt") == (whole[step:], passes)

from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

import fastio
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


@pytest.mark.parametrize("after_validation", [False, True])
def test_a_run_goes_on_from_an_epochs_end(trained, after_validation):
    options = {"saving": {"save_on_train_epoch_end": not after_validation}, "validates": True}
    whole = trained("whole", **options)
    assert trained("rest", "whole/step=3.ckpt", **options) == whole[3:]

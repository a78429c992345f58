from types import SimpleNamespace

from lightning.pytorch.callbacks import ModelCheckpoint

import fastio
from tests.distributed.under_lightning import Recorder, trainer
from tests.loading.helpers import dataset_of, write_clips


def test_a_run_goes_on_from_every_step_and_twice_in_a_row(tmp_path):
    dataset = dataset_of(write_clips(tmp_path, 6, rate=8000), segment_samples=800)

    def trained(name, start=None):
        saver = ModelCheckpoint(tmp_path / name, "{step}", every_n_train_steps=1, save_top_k=-1)
        model, job = Recorder(), SimpleNamespace(world_size=1, folder=tmp_path)
        trainer(job, callbacks=saver, enable_checkpointing=True).fit(
            model, fastio.Loader(dataset, 2, shuffle=True), ckpt_path=start and tmp_path / start
        )
        return model.digests

    whole = trained("whole")
    assert len(set(whole)) == 6
    for step in range(1, 6):
        assert trained(f"from{step}", f"whole/step={step}.ckpt") == whole[step:]
        if step < 5:
            assert trained(f"again{step}", f"from{step}/step={step + 1}.ckpt") == whole[step + 1 :]

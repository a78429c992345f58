import json
import shutil

import pytest
from lightning.pytorch.callbacks import Callback, ModelCheckpoint

from fastio.errors import SettingError
from fastio.integrations.nemo import attach
from tests.peers.nemo.models import data_config, trainer_for, transducer


def train(folder, config, out, checkpoint=None, **options):
    """Each step's lengths and level. A checkpoint of every step goes to `out`."""
    seen = []

    class Noting(Callback):
        def on_train_batch_start(self, trainer, module, batch, step):
            seen.append((batch[1].tolist(), float(batch[0].abs().sum())))

    model = transducer(folder)
    attach(model, config, **options)
    saver = ModelCheckpoint(out, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = trainer_for(
        model, max_epochs=2, enable_checkpointing=True, callbacks=[Noting(), saver]
    )
    trainer.fit(model, ckpt_path=checkpoint)
    return seen


def test_a_run_goes_on_from_every_step_and_twice_in_a_row(folder, tmp_path):
    config = data_config(folder, batch_size=4, shuffle=True, augmentor={"gain": {"prob": 1.0}})
    whole = train(folder, config, tmp_path / "whole")
    assert len(whole) == 6
    for step in range(1, 6):
        out = tmp_path / f"from{step}"
        assert train(folder, config, out, tmp_path / "whole" / f"step={step}.ckpt") == whole[step:]
        if step < 5:
            again = out / f"step={step + 1}.ckpt"
            assert train(folder, config, tmp_path / f"again{step}", again) == whole[step + 1 :]


def test_a_run_goes_on_after_its_manifest_is_corrected(folder, tmp_path):
    manifest = shutil.copy(folder / "train.json", tmp_path / "train.json")
    config = data_config(tmp_path, batch_size=4, shuffle=True)
    whole = train(folder, config, tmp_path / "whole")
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]

    def resumed(rows, step, **options):
        manifest.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        checkpoint = tmp_path / "whole" / f"step={step}.ckpt"
        return train(folder, config, tmp_path / "later", checkpoint, **options)

    assert resumed([{**rows[0], "text": rows[1]["text"]}, *rows[1:]], 4) == whole[4:]
    with pytest.raises(SettingError, match=r"rows was 12 and is 11.*exact_resume=False"):
        resumed(rows[1:], 4)
    assert len(resumed(rows[1:], 4, exact_resume=False)) == 2
    assert sum(len(lengths) for lengths, _ in resumed(rows[1:], 3)) == 11

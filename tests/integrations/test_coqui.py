"""Short runs of Coqui's Trainer. tests/peers compares batches and losses with Coqui's own."""

from pathlib import Path

import pytest
import torch
from trainer import Trainer, TrainerArgs
from TTS.tts.models.vits import Vits

import fastio
from fastio.diagnose.runs import read_log
from fastio.errors import SettingError
from fastio.integrations import coqui
from tests.integrations.small_vits import OneWeight, run, small_config


@pytest.fixture
def config(tmp_path):
    return small_config(tmp_path / "corpus")


def test_a_speaker_embedding_trains_as_the_manual_shows(config, tmp_path):
    config.model_args.use_speaker_embedding = True
    config.update({"epochs": 1, "batch_size": 6, "save_checkpoints": False})
    config.save_json(tmp_path / "config.json")
    config = coqui.load_config(tmp_path / "config.json")
    model = Vits(config)
    before = model.emb_g.weight.clone()
    loaders = coqui.attach(model, config)
    Trainer(TrainerArgs(), config, model=model, parse_command_line_args=False).fit()
    assert loaders.train.stats()["rows"] == 6
    assert before.shape[0] == 2
    assert (model.emb_g.weight != before).any(1).all()


def test_a_trained_models_speakers_keep_their_numbers(config):
    config.model_args.use_speaker_embedding, config.speakers = True, ["z", "b", "a"]
    assert len(coqui.attach(Vits(config), config).train) == 3
    assert config.speakers == ["z", "b", "a"]


def test_a_run_goes_on_from_an_epochs_end_and_then_from_within_one(config, tmp_path):
    config.update({"epochs": 3, "save_step": 1, "save_n_checkpoints": 9})
    whole, folder = run(config, tmp_path / "whole")
    for name in ("checkpoint_2.pth", "best_model_3.pth"):
        if not (checkpoint := Path(folder, name)).exists():  # A better one has replaced it.
            config.epochs = 1
            checkpoint = Path(run(config, tmp_path / "short")[1], name)
            config.epochs = 3
            config.save_json(checkpoint.parent / "config.json")
        steps, later = run(config, tmp_path / f"a{name}", checkpoint=checkpoint, interrupt_at=4)
        latest = max(Path(later).glob("checkpoint_*"), key=lambda path: int(path.stem[11:]))
        assert steps + run(config, tmp_path / f"b{name}", checkpoint=latest)[0] == whole[3:]


@pytest.mark.parametrize("how", ["monitor", "log"])
def test_a_monitored_run_goes_on_and_is_recorded(config, tmp_path, how):
    config.update({"save_step": 4})
    whole, folder = run(config, tmp_path / "whole")
    log, checkpoint = tmp_path / "run.jsonl", Path(folder, "checkpoint_4.pth")
    options = {"log": log} if how == "log" else {"around": lambda it: fastio.monitor(it, log=log)}
    assert run(config, tmp_path / "rest", checkpoint=checkpoint, **options)[0] == whole[5:]
    assert read_log(log).ranks[0]["rows"].tolist() == [2]


def test_a_checkpoint_of_plain_coqui_goes_on_by_its_step(config, tmp_path):
    config.update({"save_step": 4})
    whole, folder = run(config, tmp_path / "whole")
    saved = torch.load(checkpoint := Path(folder, "checkpoint_4.pth"), weights_only=False)
    assert saved["optimizer"][0].pop("fastio") == {
        "version": 1,
        "epoch": 1,
        "steps": 2,
        "epoch_steps": 3,
        "is_closed": False,
    }
    torch.save(saved, checkpoint)
    assert run(config, tmp_path / "rest", checkpoint=checkpoint)[0] == whole[5:]


@pytest.mark.parametrize("options", [{}, {"max_batch_seconds": 2}])
def test_drop_last_drops_nothing_as_in_coquis_vits(config, options):
    config.update({"drop_last": True, "batch_size": 4})
    loaders = coqui.attach(Vits(config), config, **options)
    assert sum(len(batch["tokens"]) for batch in loaders.train) == 6


def test_fixed_transforms_apply_to_evaluation_too(config):
    config.update({"run_eval": True, "eval_split_size": 0.4})
    transforms = [fastio.augment.PeakNormalize(peak=0.9), fastio.augment.Gain()]
    loaders = coqui.attach(Vits(config), config, augment=transforms)

    def peaks(loader):
        return torch.cat([batch["waveform"].abs().amax((1, 2)) for batch in loader]).tolist()

    assert peaks(loaders.validation) == pytest.approx([0.9] * 2)
    assert peaks(loaders.train) != pytest.approx([0.9] * 4)


def test_a_vocoders_config_is_refused(config, tmp_path):
    from TTS.vocoder.configs import HifiganConfig

    HifiganConfig().save_json(tmp_path / "vocoder.json")
    with pytest.raises(SettingError, match=r"vocoder\.json is a HifiganConfig, not"):
        coqui.load_config(tmp_path / "vocoder.json")
    for given in (HifiganConfig(), tmp_path / "vocoder.json", config.to_dict()):
        with pytest.raises(SettingError, match="not the config of a text-to-speech model"):
            coqui.attach(Vits(config), given)


@pytest.mark.parametrize("fault", ["none", "too_long"])
def test_a_bad_evaluation_split_is_refused_before_the_first_step(config, tmp_path, fault):
    samples = coqui.datasets.samples_of(config)[0]
    held_out, message = {
        "none": ([], "the evaluation split has no samples"),
        "too_long": ([{**samples[0], "text": "a" * 999}], "none of 1 samples"),
    }[fault]
    config.update({"run_eval": True, "max_text_len": 500, "output_path": str(tmp_path)})
    coqui.attach(model := OneWeight(config), config)
    splits = {"train_samples": samples, "eval_samples": held_out}
    trainer = Trainer(TrainerArgs(), config, model=model, parse_command_line_args=False, **splits)
    with pytest.raises(fastio.FastioError, match=message):
        trainer._fit()  # `fit` would print the error and exit.
    assert trainer.total_steps_done == 0

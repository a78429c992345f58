import json
from pathlib import Path

import pytest
import torch
from nemo.collections.asr.models import EncDecCTCModel
from omegaconf import OmegaConf

import fastio
from fastio.diagnose.runs import read_log
from fastio.errors import SettingError
from fastio.integrations.nemo import attach, features_of, find_budget
from tests.peers.examples import check_example
from tests.peers.nemo.models import FRONT, MODULES, data_config, fit, trainer_for, transducer


@pytest.mark.parametrize("wraps", [True, False])
def test_waveform_batches_equal_nemos_own(folder, wraps):
    model, config = transducer(folder), data_config(folder, batch_size=5, use_start_end_token=wraps)
    model.setup_training_data(config)
    expected = list(model.train_dataloader())
    attach(model, config)
    for batch, theirs in zip(model.train_dataloader(), expected, strict=True):
        torch.testing.assert_close(batch[1:], tuple(theirs[1:]))
        torch.testing.assert_close(batch[0], theirs[0], atol=2e-3, rtol=0)


@pytest.mark.parametrize("route", ["audio", "features", "encoder_cache"])
def test_the_first_loss_equals_that_of_nemos_own_pipeline(folder, tmp_path, route):
    models = [transducer(folder), transducer(folder)]
    for model in models if route == "encoder_cache" else ():
        model.encoder.freeze()
    options = {"encoder_cache": tmp_path} if route == "encoder_cache" else {"inputs": route}
    attach(models[0], data_config(folder, "one"), **options)
    models[1].setup_training_data(data_config(folder, "one"))
    [loss], [expected] = map(fit, models)
    print(route, loss, expected)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_a_budget_trains_validates_and_ends_with_its_schedule(folder):
    model = transducer(folder, dither=1e-5)
    validation = data_config(
        folder, manifest_filepath=[str(folder / f"{n}.json") for n in ("one", "two")]
    )
    config = {"model": {"train_ds": data_config(folder, shuffle=True), "validation_ds": validation}}
    attach(model, config, inputs="features", max_batch_seconds=16)
    steps = len(model.train_dataloader())
    losses = fit(model, max_epochs=2, accumulate_grad_batches=2)
    assert len(losses) == 2 * steps < 24
    assert sum(losses[steps:]) < sum(losses[:steps])
    assert model._scheduler["scheduler"].max_steps == model.trainer.global_step
    assert {"val_wer", "two_val_wer"} <= model.trainer.callback_metrics.keys()


def test_a_character_ctc_model_gets_nemos_tokens(folder):
    texts = [json.loads(line)["text"] for line in (folder / "two.json").read_text().splitlines()]
    labels = sorted(set("".join(texts)))
    decoder = {"feat_in": 16, "num_classes": len(labels), "vocabulary": labels}
    decoder["_target_"] = f"{MODULES}.ConvASRDecoder"
    model = EncDecCTCModel(OmegaConf.create({**FRONT, "labels": labels, "decoder": decoder}))
    config = data_config(folder, "two", batch_size=2, labels=labels)
    model.setup_training_data(config)
    [expected] = model.train_dataloader()
    attach(model, config, inputs="features")
    [batch] = model.train_dataloader()
    assert torch.equal(batch[2], expected[2])
    assert fit(model)[0] > 0


def test_encoder_outputs_are_computed_once_for_each_set_of_weights(folder, tmp_path):
    model, calls = transducer(folder), []
    model.encoder.freeze()
    model.encoder.pre_encode.register_forward_hook(lambda *_: calls.append(1))
    for is_first in (True, False):
        attach(model, data_config(folder, "two"), encoder_cache=tmp_path, max_batch_seconds=30)
        assert len(calls) >= 2 if is_first else len(calls) == 1  # One stored row is checked.
        calls.clear()
        assert len(fit(model)) == 1
        assert not calls
    rows = [json.loads(line) for line in (folder / "two.json").read_text().splitlines()]
    fixed = (json.dumps({**row, "text": rows[0]["text"]}) for row in reversed(rows))
    (folder / "fixed.json").write_text("\n".join(fixed))
    attach(model, data_config(folder, "fixed"), encoder_cache=tmp_path)
    assert len(calls) == 1
    calls.clear()
    next(model.encoder.parameters()).data += 1
    attach(model, data_config(folder, "two"), encoder_cache=tmp_path)
    assert len(calls) >= 2


def test_an_encoder_cache_needs_a_frozen_encoder_and_no_augmentation(folder, tmp_path):
    model = transducer(folder, dither=1e-5)
    with pytest.raises(SettingError, match="frozen"):
        attach(model, data_config(folder), encoder_cache=tmp_path)
    model.encoder.freeze()
    model.spec_augmentation = torch.nn.Identity()
    with pytest.raises(SettingError, match=r"spec_augmentation = None and .*dither = 0"):
        attach(model, data_config(folder), encoder_cache=tmp_path)


@pytest.mark.parametrize(
    "settings",
    [
        {"features": 128, "pad_to": 16},
        {"normalize": "NA", "lowfreq": 50, "highfreq": 7000, "window": "hamming", "preemph": None},
        {"log_zero_guard_type": "clamp", "log_zero_guard_value": 1e-5, "mag_power": 1.0},
    ],
)
def test_preprocessor_settings_are_read_from_the_model(folder, settings):
    model = transducer(folder, **settings).eval()
    clip = fastio.load(fastio.Corpus(folder / "one.json")[0].path, sample_rate=16000)[0]
    expected, [frames] = model.preprocessor(
        input_signal=clip[None], length=torch.tensor([len(clip)])
    )
    torch.testing.assert_close(features_of(model)(clip), expected[0, :, :frames], atol=2e-2, rtol=0)
    model.preprocessor.featurizer.fb[0, 5] = model.preprocessor.featurizer.fb[0, 9]
    with pytest.raises(SettingError, match="does not compute what its config describes"):
        features_of(model)


@pytest.mark.parametrize("how", ["load_state_dict", "data", "checkpoint"])
def test_encoder_weights_that_change_after_attach_are_refused(folder, tmp_path, how):
    model, other = transducer(folder), transducer(folder)
    for weight in other.encoder.parameters():
        weight.data += 0.1
    model.encoder.freeze()
    attach(model, data_config(folder, "two"), encoder_cache=tmp_path / "cache")
    model.load_state_dict(model.state_dict())
    assert len(fit(model)) == 2
    checkpoint = None
    if how == "load_state_dict":
        model.load_state_dict(other.state_dict())
    elif how == "data":
        next(model.encoder.parameters()).data += 1
    else:
        other.encoder.freeze()
        attach(other, data_config(folder, "two"))
        fit(other)
        other.trainer.save_checkpoint(checkpoint := tmp_path / "other.ckpt")
    with pytest.raises(SettingError, match="load the weights first"):
        trainer_for(model, max_epochs=2).fit(model, ckpt_path=checkpoint)


@pytest.mark.parametrize("route", ["audio", "features", "encoder_cache"])
def test_the_largest_batch_is_found_on_the_models_own_step(folder, tmp_path, route):
    model, config = transducer(folder), data_config(folder, shuffle=True, drop_last=True)
    model.encoder.freeze()
    options = {"encoder_cache": tmp_path} if route == "encoder_cache" else {"inputs": route}
    before = {name: value.clone() for name, value in model.state_dict().items()}

    def run_out_of_memory(module, inputs, joint):
        if joint.shape[:3].numel() > 6000:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.joint.register_forward_hook(run_out_of_memory)
    with pytest.raises(SettingError, match="set_trainer"):
        find_budget(model, config, **options)
    trainer_for(model)
    limits = find_budget(model, config, **options)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not all(trial.fits for trial in limits.trials)
    attach(model, config, **options, **limits)
    assert 2 < len(fit(model, max_epochs=2)) < 24
    assert model._scheduler["scheduler"].max_steps == model.trainer.global_step


def test_a_release_without_a_hook_is_refused_by_name(folder):
    model = transducer(folder)
    del model._train_dl
    with pytest.raises(SettingError, match=r"nemo-toolkit \d.* has no .*_train_dl"):
        attach(model, data_config(folder))


def test_attach_gives_its_loaders_and_a_log(folder, tmp_path):
    model, log = transducer(folder), tmp_path / "run.jsonl"
    config = {"train_ds": data_config(folder), "validation_ds": data_config(folder, "two")}
    loaders = attach(model, config, inputs="features", log=log, batch_size=4)
    fit(model, max_epochs=2)
    assert loaders.train.stats()["rows"] == 24
    assert loaders.validation[0].stats()["rows"] == 4
    [run] = read_log(log).ranks
    assert run["rows"].tolist() == [4] * 6


def test_a_users_yaml_file_is_read(folder, data):
    model = transducer(folder)
    attach(
        model, Path(data, "configs", "nemo_parakeet_finetune.yaml"), tokenizer=fastio.Characters()
    )
    assert len(next(iter(model.train_dataloader()))[0]) <= model.train_dataloader().batch_size == 4


def test_the_example_trains(folder, monkeypatch, capsys):
    transducer(folder).save_to(folder / "small.nemo")
    check_example("nemo_finetune", monkeypatch, capsys, folder / "small.nemo", folder / "two.json")


@pytest.mark.parametrize("route", ["features", "encoder_cache"])
def test_features_are_cast_to_the_trainers_precision(folder, tmp_path, route):
    models = [transducer(folder), transducer(folder)]
    for model in models if route == "encoder_cache" else ():
        model.encoder.freeze()
    options = {"encoder_cache": tmp_path} if route == "encoder_cache" else {"inputs": route}
    attach(models[0], data_config(folder, "one"), **options)
    models[1].setup_training_data(data_config(folder, "one"))
    [loss], [expected] = (fit(model, precision="bf16-true") for model in models)
    assert loss == pytest.approx(expected, rel=0.02)


def test_lightning_moves_features_without_blocking(folder):
    moves = []

    class Moves(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            moves.extend([kwargs] * (function is torch.Tensor.to))
            return function(*args, **kwargs or {})

    model = transducer(folder)
    [batch] = attach(model, data_config(folder, "one"), inputs="features").train
    with Moves():
        moved = model.transfer_batch_to_device(batch, torch.device("meta"), 0)
    assert (type(moved), moves) == (type(batch), [{"non_blocking": True}] * 4)


def test_a_budget_is_found_at_the_trainers_precision_and_rounds_no_weight(folder):
    model, types = transducer(folder), set()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    model.encoder.register_forward_hook(lambda module, inputs, outputs: types.add(outputs[0].dtype))
    trainer_for(model, precision="bf16-true")
    find_budget(model, data_config(folder, "one"), inputs="features", batch_size=1)
    assert types == {torch.bfloat16}
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "fields", [{}, {"use_lhotse": True}, {"use_lhotse": True, "cuda_expandable_segments": False}]
)
def test_the_allocator_is_set_as_by_nemos_own_loader(folder, monkeypatch, fields):
    model, config, settings = transducer(folder), data_config(folder, "one", **fields), []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda.memory, "_set_allocator_settings", settings.append)
    attach(model, config)
    ours, settings[:] = [*settings], []
    model.setup_training_data(config)
    assert ours == settings == ["expandable_segments:True"] * (fields == {"use_lhotse": True})


def test_the_schedule_may_be_set_up_before_the_other_ranks_start(folder, monkeypatch):
    model = transducer(folder)
    trainer_for(model, devices=2)
    loaders = attach(model, data_config(folder, batch_size=2))
    model.setup_optimization()
    assert model._scheduler["scheduler"].max_steps == 3
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert len(list(loaders.train)) == 3

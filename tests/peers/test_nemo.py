"""Needs an environment of its own, since NeMo pins Lightning."""

import json
from pathlib import Path

import lightning
import pytest
import sentencepiece
import torch
from nemo.collections.asr.models import EncDecCTCModel, EncDecRNNTBPEModel
from omegaconf import OmegaConf

import fastio
from fastio.errors import SettingError
from fastio.integrations.nemo import attach, features_of
from tests.conftest import DATA
from tests.loading.helpers import write_clips
from tests.peers.examples import check_example

MODULES = "nemo.collections.asr.modules"
FRONT = {
    "sample_rate": 16000,
    "preprocessor": {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "window_size": 0.025,
        "n_fft": 512,
        "features": 80,
        "dither": 0.0,
        "pad_to": 0,
    },
    "encoder": {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": 80,
        "n_layers": 1,
        "d_model": 16,
        "n_heads": 2,
        "subsampling_factor": 8,
        "subsampling": "dw_striding",
        "subsampling_conv_channels": 8,
        "dropout": 0.0,
        "dropout_pre_encoder": 0.0,
        "dropout_att": 0.0,
        "conv_norm_type": "layer_norm",
    },
    "optim": {"name": "adamw", "lr": 1e-2, "sched": {"name": "CosineAnnealing", "min_lr": 0.0}},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A manifest and a SentencePiece model: of the Hindi clips if they are there."""
    folder = tmp_path_factory.mktemp("nemo")
    if DATA.is_dir():
        corpus = fastio.Corpus(DATA / "commonvoice" / "hi" / "validated.tsv")
    else:
        corpus = fastio.Corpus.from_records(write_clips(folder, 12, rate=48000, seconds=(1, 2)))
    rows = [
        # Rounded down, since NeMo crops a clip to its duration.
        {"audio_filepath": str(row.path), "duration": int(seconds * 4) / 4, "text": row.text}
        for row, seconds in zip(corpus, corpus.durations, strict=True)
    ]
    for name, count in [("train", 12), ("one", 1), ("two", 2)]:
        (folder / f"{name}.json").write_text("".join(f"{json.dumps(r)}\n" for r in rows[:count]))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus.texts),
        model_prefix=folder / "tokenizer",
        vocab_size=128,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (folder / "vocab.txt").write_text("")
    return folder


def transducer(folder, **preprocessor):
    sizes = {"pred_hidden": 16, "pred_rnn_layers": 1}
    config = OmegaConf.create(
        {
            **FRONT,
            "model_defaults": {"enc_hidden": 16, "pred_hidden": 16},
            "tokenizer": {"dir": str(folder), "type": "bpe"},
            "decoder": {"_target_": f"{MODULES}.RNNTDecoder", "prednet": sizes},
            "joint": {
                "_target_": f"{MODULES}.RNNTJoint",
                "jointnet": {"joint_hidden": 16, "activation": "relu"},
            },
            "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 1}},
            "loss": {"loss_name": "pytorch"},
        }
    )
    config.preprocessor.update(preprocessor)
    torch.manual_seed(0)
    return EncDecRNNTBPEModel(config)


def data_config(folder, name="train", **fields):
    usual = {"sample_rate": 16000, "batch_size": 1, "shuffle": False, "num_workers": 0}
    return OmegaConf.create({"manifest_filepath": str(folder / f"{name}.json"), **usual, **fields})


def fit(model, **options):
    """The loss of each step."""
    losses = []

    class Noting(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, step):
            losses.append(float(outputs["loss"]))

    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        callbacks=Noting(),
        **{"max_epochs": 1, **options},
    )
    model.set_trainer(trainer)
    trainer.fit(model)
    return losses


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
        assert bool(calls) == is_first
        calls.clear()
        assert len(fit(model)) == 1
        assert not calls
    next(model.encoder.parameters()).data += 1
    attach(model, data_config(folder, "two"), encoder_cache=tmp_path)
    assert calls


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


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"augmentor": {"speed": {"prob": 0.5}}}, "pass augment="),
        ({"trim_silence": True}, "trim_silence"),
        ({"sample_rate": 8000}, "the model takes 16000"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(folder, fields, message):
    with pytest.raises(SettingError, match=message):
        attach(transducer(folder), data_config(folder, **fields))


def test_a_users_yaml_file_is_read(folder, data):
    model = transducer(folder)
    attach(model, Path(data, "configs", "nemo_parakeet_finetune.yaml"))
    assert len(next(iter(model.train_dataloader()))[0]) <= model.train_dataloader().batch_size == 4


def test_the_example_trains(folder, monkeypatch, capsys):
    transducer(folder).save_to(folder / "small.nemo")
    check_example("nemo_finetune", monkeypatch, capsys, folder / "small.nemo", folder / "two.json")

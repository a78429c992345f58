import lightning
import torch
from nemo.collections.asr.models import EncDecRNNTBPEModel
from omegaconf import OmegaConf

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


def trainer_for(model, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    short = {"max_epochs": 1, "num_sanity_val_steps": 0, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", **quiet | short | options)
    model.set_trainer(trainer)
    return trainer


def fit(model, **options):
    """The loss of each step."""
    losses = []

    class Noting(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, step):
            losses.append(float(outputs["loss"]))

    trainer_for(model, callbacks=Noting(), **options).fit(model)
    return losses

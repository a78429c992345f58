"""A very small VITS under Coqui's own Trainer."""

import pytest
import torch
from trainer import Trainer, TrainerArgs
from TTS.tts.configs.shared_configs import BaseDatasetConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits

import fastio
from tests.loading.helpers import write_clips

SMALL = {
    "hidden_channels": 16,
    "hidden_channels_ffn_text_encoder": 16,
    "num_layers_text_encoder": 1,
    "num_layers_posterior_encoder": 1,
    "num_layers_flow": 1,
    "upsample_initial_channel_decoder": 32,
    "resblock_kernel_sizes_decoder": [3],
    "resblock_dilation_sizes_decoder": [[1, 3, 5]],
    "periods_multi_period_discriminator": [],
    "spec_segment_size": 8,
}


def small_config(folder, clips=6):
    """Two epochs of three steps, on two speakers."""
    (folder / "wavs").mkdir(parents=True)
    rows = write_clips(folder / "wavs", clips, seconds=(0.3, 0.6))
    lines = [f"wavs/clip0-{n}.wav|{row['text']}|{'ab'[n % 2]}" for n, row in enumerate(rows)]
    (folder / "list.csv").write_text("\n".join(["audio_file|text|speaker_name", *lines]))
    corpus = BaseDatasetConfig("coqui", path=str(folder), meta_file_train="list.csv")
    config = VitsConfig(datasets=[corpus], text_cleaner="basic_cleaners", output_path=str(folder))
    config.model_args.update(SMALL)
    config.update({"batch_size": 2, "epochs": 2, "run_eval": False, "test_delay_epochs": 9})
    return config


class OneWeight(Vits):
    """Coqui's Vits with a step that costs nothing and checkpoints of a few bytes."""

    def __init__(self, config):
        super().__init__(config)
        for name, _ in list(self.named_children()):
            delattr(self, name)
        self.weight = torch.nn.Parameter(torch.ones(1))

    def get_optimizer(self):
        return [torch.optim.SGD([self.weight], 0.1) for _ in range(2)]

    def train_step(self, batch, criterion, optimizer_idx):
        return {"model_outputs": self.weight}, {"loss": self.weight.square().sum()}

    def train_log(self, *args):
        pass


def run(config, out, *, checkpoint=None, interrupt_at=None, around=None, **options):
    """Each step's clips and learning rate, and the run's folder.

    `interrupt_at` counts this run's steps. `around` wraps the training loader.
    """
    steps, model = [], OneWeight(config)
    config.output_path = str(out)
    loaders = fastio.integrations.coqui.attach(model, config, **options)

    class Noting(Trainer):
        def format_batch(self, batch):
            if len(steps) == interrupt_at:
                raise KeyboardInterrupt
            steps.append((batch["audio_files"], self.optimizer[0].param_groups[0]["lr"]))
            return super().format_batch(batch)

    if checkpoint:  # Coqui goes on from the latest in a folder.
        out.mkdir()
        for path in (checkpoint, checkpoint.parent / "config.json"):
            (out / path.name).write_bytes(path.read_bytes())
    args = TrainerArgs(continue_path=str(out) if checkpoint else "")
    loader = around(loaders.train) if around else None
    trainer = Noting(args, config, model=model, parse_command_line_args=False, train_loader=loader)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os._exit", lambda code: None)  # Which follows an interrupt.
        trainer.fit()
    return steps, trainer.output_path

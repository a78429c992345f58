"""An epoch of a small VITS under Coqui's Trainer.

Run: python examples/coqui_vits.py [FOLDER], with a folder in LJSpeech's layout.
"""

from _corpus import given_or_generated, scratch_folder
from trainer import Trainer, TrainerArgs
from TTS.tts.configs.shared_configs import BaseDatasetConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits

import fastio

if __name__ == "__main__":
    folder = given_or_generated(clips=2, sample_rate=22050)
    config = VitsConfig(
        datasets=[BaseDatasetConfig("ljspeech", path=folder, meta_file_train="metadata.csv")],
        output_path=str(scratch_folder()),
        text_cleaner="english_cleaners",
        epochs=1,
        run_eval=False,
        test_delay_epochs=1,
    )
    config.model_args.hidden_channels = config.model_args.upsample_initial_channel_decoder = 32
    config.model_args.periods_multi_period_discriminator = []
    model = Vits(config)

    fastio.integrations.coqui.attach(model, config, max_batch_seconds=20)
    trainer = Trainer(TrainerArgs(), config, model=model, parse_command_line_args=False)
    trainer.fit()
    print(f"loss {trainer.keep_avg_train['avg_loss_1']:.2f}")

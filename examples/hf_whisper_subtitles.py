"""Two steps of fine-tuning Whisper on long recordings with subtitles, which are never cut up.

Run: python examples/hf_whisper_subtitles.py [FOLDER], with English speech. Each recording in the
folder has an SRT or WebVTT file of the same name beside it.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import transformers
from _corpus import scratch_folder

import fastio
from fastio.integrations.hf import TrainerMixin, speech_dataset


class Trainer(TrainerMixin, transformers.Seq2SeqTrainer):
    pass


def generated_talks() -> Path:
    folder = scratch_folder()
    for talk in range(3):
        noise = np.random.default_rng(talk).normal(0, 0.1, 55 * 16000)
        soundfile.write(folder / f"talk{talk}.flac", noise, 16000)
        cues = (
            f"{n + 1}\n00:00:{5 * n:02},500 --> 00:00:{5 * n + 4:02},000\nThis is line {n}.\n\n"
            for n in range(11)
        )
        (folder / f"talk{talk}.srt").write_text("".join(cues))
    return folder


if __name__ == "__main__":
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")

    cues = fastio.Corpus(sys.argv[1] if len(sys.argv) > 1 else generated_talks())
    windows = cues.windows(30)
    print(f"{len(cues)} cues in {len(windows)} windows")

    # Half the rows get a timestamp for each cue, and half the window before as a prompt.
    dataset = speech_dataset(
        windows, processor, language="en", timestamps=0.5, prompts=0.5, max_tokens=449
    )
    args = transformers.Seq2SeqTrainingArguments(
        scratch_folder(), max_steps=2, per_device_train_batch_size=1, save_strategy="no"
    )
    print(f"loss {Trainer(model, args, train_dataset=dataset).train().training_loss:.2f}")

"""Two steps of fine-tuning Whisper on full windows, some with timestamps or earlier text.

Run: python examples/hf_whisper_joined.py [CORPUS], with English speech.
"""

import transformers
from _corpus import given_or_generated, scratch_folder

import fastio
from fastio.integrations.hf import TrainerMixin, speech_dataset


class Trainer(TrainerMixin, transformers.Seq2SeqTrainer):
    pass


if __name__ == "__main__":
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    clips = fastio.Corpus(given_or_generated(clips=8, sample_rate=16000))
    rows = clips.filter(clips.durations <= 30).joined(30, keep_order=True)
    print(f"{len(clips)} clips in {len(rows)} windows")
    dataset = speech_dataset(rows, processor, language="en", timestamps=0.5, prompts=0.5)
    args = transformers.Seq2SeqTrainingArguments(
        scratch_folder(), max_steps=2, per_device_train_batch_size=1, save_strategy="no"
    )
    print(f"loss {Trainer(model, args, train_dataset=dataset).train().training_loss:.2f}")

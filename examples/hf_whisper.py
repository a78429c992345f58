"""Two steps of fine-tuning Whisper on English speech under the Hugging Face Trainer.

Run: python examples/hf_whisper.py [CORPUS]
"""

import transformers
from _corpus import given_or_generated, scratch_folder

from fastio.integrations.hf import TrainerMixin, speech_dataset


class Trainer(TrainerMixin, transformers.Seq2SeqTrainer):
    pass


if __name__ == "__main__":
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    source = given_or_generated(clips=4, sample_rate=16000)
    dataset = speech_dataset(source, processor, language="en", max_duration=30, max_tokens=449)
    args = transformers.Seq2SeqTrainingArguments(
        scratch_folder(), max_steps=2, per_device_train_batch_size=1, save_strategy="no"
    )
    print(f"loss {Trainer(model, args, train_dataset=dataset).train().training_loss:.2f}")

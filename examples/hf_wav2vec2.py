"""Two steps of fine-tuning wav2vec2 under the Hugging Face Trainer.

Run: python examples/hf_wav2vec2.py [CORPUS]
"""

import transformers
from _corpus import given_or_generated, scratch_folder

from fastio.integrations.hf import TrainerMixin, speech_dataset


class Trainer(TrainerMixin, transformers.Trainer):
    pass


if __name__ == "__main__":
    name = "facebook/wav2vec2-base-960h"
    # Its letters are capitals, and this setting makes the tokenizer raise the text's case.
    processor = transformers.AutoProcessor.from_pretrained(name, do_lower_case=True)
    # This checkpoint lacks the embedding that masking needs.
    model = transformers.AutoModelForCTC.from_pretrained(name, apply_spec_augment=False)
    model.freeze_base_model()
    dataset = speech_dataset(given_or_generated(clips=4, sample_rate=16000), processor)
    args = transformers.TrainingArguments(scratch_folder(), max_steps=2, save_strategy="no")
    trainer = Trainer(model, args, train_dataset=dataset, loader_options={"max_batch_seconds": 10})
    print(f"loss {trainer.train().training_loss:.2f}")

"""Two steps of fine-tuning T5 on text, in batches of similar lengths.

Run: python examples/hf_t5.py
"""

import transformers
from _corpus import scratch_folder

from fastio.integrations.hf import TrainerMixin


class Trainer(TrainerMixin, transformers.Seq2SeqTrainer):
    pass


if __name__ == "__main__":
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    pairs = [("Good morning. " * n, "Guten Morgen. " * n) for n in range(1, 13)]
    rows = [tokenizer(f"translate English to German: {en}", text_target=de) for en, de in pairs]
    args = transformers.Seq2SeqTrainingArguments(scratch_folder(), max_steps=2, save_strategy="no")
    trainer = Trainer(model, args, train_dataset=rows, loader_options={"max_batch_length": 128})
    print(f"loss {trainer.train().training_loss:.2f}")

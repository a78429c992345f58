"""A small CTC model under Lightning.

Run: python examples/lightning_ctc.py [CORPUS]
"""

import lightning
import torch
from _corpus import given_or_generated

import fastio


class Recognizer(lightning.LightningModule):
    def __init__(self, vocab_size):
        super().__init__()
        self.layer = torch.nn.Conv1d(80, vocab_size, 5, padding=2)

    def training_step(self, batch):
        scores = self.layer(batch["features"]).permute(2, 0, 1).log_softmax(-1)
        lengths = batch["features_lens"], batch["tokens_lens"]
        loss = torch.nn.functional.ctc_loss(scores, batch["tokens"], *lengths)
        self.log("loss", loss, prog_bar=True)
        return loss

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        """Leaves the lengths on the CPU, where ctc_loss reads them."""
        moved = ("features", "tokens")
        return batch | {key: batch[key].to(device, non_blocking=True) for key in moved}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    source = given_or_generated(clips=32, sample_rate=16000)
    tokenizer = fastio.Characters.from_corpus(source)
    dataset = fastio.SpeechDataset(source, features="nemo", tokenizer=tokenizer)
    pins = torch.cuda.is_available()
    loader = fastio.Loader(dataset, max_batch_seconds=60, shuffle=True, pin_memory=pins)
    trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(Recognizer(tokenizer.vocab_size), loader)
    print(f"loss {trainer.callback_metrics['loss']:.2f}")

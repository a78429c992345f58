"""A small CTC model under Lightning Fabric.

Run: python examples/fabric_ctc.py [CORPUS]
"""

import torch
from _corpus import given_or_generated
from lightning import Fabric

import fastio

if __name__ == "__main__":
    source = given_or_generated(clips=32, sample_rate=16000)
    tokenizer = fastio.Characters.from_corpus(source)
    dataset = fastio.SpeechDataset(source, features="nemo", tokenizer=tokenizer)
    model = torch.nn.Conv1d(80, tokenizer.vocab_size, 5, padding=2)
    optimizer = torch.optim.AdamW(model.parameters())

    fabric = Fabric()
    fabric.launch()
    loader = fastio.Loader(
        dataset, max_batch_seconds=60, shuffle=True, device=fabric.device, lens_on_host=True
    )
    model, optimizer = fabric.setup(model, optimizer)
    loader = fabric.setup_dataloaders(loader, move_to_device=False)
    for _ in range(2):
        for batch in loader:
            scores = model(batch["features"]).permute(2, 0, 1).log_softmax(-1)
            lengths = batch["features_lens"], batch["tokens_lens"]
            loss = torch.nn.functional.ctc_loss(scores, batch["tokens"], *lengths)
            fabric.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        fabric.print(f"loss {loss.item():.2f}")

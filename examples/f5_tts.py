"""F5-TTS's batches and its training task, with a small network in place of its transformer.

Run: python examples/f5_tts.py [CORPUS [VOCAB]], with a checkpoint's vocab.txt to fine-tune it.
"""

import sys

import torch
from _corpus import given_or_generated

import fastio

if __name__ == "__main__":
    source = given_or_generated(clips=16, sample_rate=24000)
    characters = fastio.Characters
    tokenizer = characters.from_f5(sys.argv[2]) if sys.argv[2:] else characters.from_corpus(source)
    dataset = fastio.SpeechDataset(
        source, features="f5", tokenizer=tokenizer, min_duration=0.3, max_duration=30
    )
    # F5-TTS allows 38,400 frames and 64 rows in a batch, and pads its text with -1.
    limits = {"max_batch_seconds": 38_400 * 256 / 24_000, "batch_size": 64}
    loader = fastio.Loader(dataset, shuffle=True, pad_values={"tokens": -1}, **limits)

    letters = torch.nn.Embedding(tokenizer.vocab_size + 1, 16)
    network = torch.nn.Linear(100 + 100 + 16 + 1, 100)
    optimizer = torch.optim.AdamW([*letters.parameters(), *network.parameters()])
    for batch in loader:
        # F5-TTS's own step is: loss, *_ = model(mel, text=batch["tokens"], lens=lengths)
        mel, lengths = batch["features"].mT, batch["features_lens"]
        rows, frames, _ = mel.shape
        text = torch.nn.functional.pad(batch["tokens"] + 1, (0, frames))[:, :frames]
        # It learns the flow from noise to the hidden end of each clip, given its start and text.
        place = torch.arange(frames) / lengths[:, None]
        is_hidden = (place >= 0.3 * torch.rand(rows, 1)) & (place < 1)
        noise, time = torch.randn_like(mel), torch.rand(rows, 1, 1).expand(-1, frames, 1)
        given = [noise.lerp(mel, time), mel * ~is_hidden[..., None], letters(text), time]
        loss = (network(torch.cat(given, -1)) - (mel - noise))[is_hidden].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.2f}")

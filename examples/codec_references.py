"""Codec tokens that are computed once, and for each row those of another clip of its speaker.

Run: python examples/codec_references.py [CORPUS [CODEC]], with an EnCodec's name or folder.
Without one, it uses a small untrained codec.
"""

import sys

import torch
from _corpus import given_or_generated, scratch_folder
from transformers import EncodecConfig, EncodecModel

import fastio


def untrained_codec():
    codec = EncodecModel(EncodecConfig(hidden_size=8, num_filters=2, num_lstm_layers=1))
    for layer in codec.quantizer.layers:
        layer.codebook.embed.normal_(std=0.1)
    return codec


@torch.no_grad()
def encode(batch):
    codes = codec.encode(batch["audio"][:, None]).audio_codes[0]
    return {"codes": codes, "codes_lens": -(-batch["audio_lens"] // codec.config.hop_length)}


if __name__ == "__main__":
    corpus = fastio.Corpus(given_or_generated(clips=8, sample_rate=24000))
    codec = (
        EncodecModel.from_pretrained(sys.argv[2]) if sys.argv[2:] else untrained_codec()
    ).eval()
    reference = fastio.Reference(by="speaker" if corpus.speakers else None, max_seconds=3)
    clips = fastio.SpeechDataset(
        corpus, sample_rate=codec.config.sampling_rate, reference=reference
    )
    # With a folder that lasts, later runs encode only the clips that are new.
    dataset = fastio.cached(clips, scratch_folder(), key="encodec", fn=encode, drop=["audio"])

    size = codec.config.codebook_size
    embed, predict = torch.nn.Embedding(size, 32), torch.nn.Linear(32, size)
    optimizer = torch.optim.AdamW([*embed.parameters(), *predict.parameters()])
    for batch in fastio.Loader(dataset, max_batch_seconds=40, shuffle=True):
        # A toy model: the first codebook's next token, from the last one and the voice.
        codes, prompt = batch["codes"][:, 0], batch["reference_codes"][:, 0]
        in_prompt = torch.arange(prompt.shape[1]) < batch["reference_codes_lens"][:, None]
        voice = (embed(prompt) * in_prompt[..., None]).sum(1) / in_prompt.sum(1, keepdim=True)
        is_real = torch.arange(1, codes.shape[1]) < batch["codes_lens"][:, None]
        scores = predict(embed(codes[:, :-1]) + voice[:, None])
        loss = torch.nn.functional.cross_entropy(scores[is_real], codes[:, 1:][is_real])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.2f}")

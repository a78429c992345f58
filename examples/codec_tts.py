"""A language model that speaks in codec tokens, in the voice of a prompt from the same speaker.

Run: python examples/codec_tts.py [CORPUS [CODEC]], with an EnCodec's name or folder.
Without one, it uses a small untrained codec.
"""

import sys

import numpy as np
import torch
from _corpus import given_or_generated, scratch_folder
from transformers import EncodecConfig, EncodecModel, Qwen2Config, Qwen2ForCausalLM

import fastio

START, END, FIRST_CODE = 256, 257, 258  # The ids below these are the text's bytes.
MODEL_INPUTS = ("input_ids", "labels", "position_ids")


def untrained_codec():
    codec = EncodecModel(EncodecConfig(hidden_size=8, num_filters=2, num_lstm_layers=1))
    for layer in codec.quantizer.layers:
        layer.codebook.embed.normal_(std=0.1)
    return codec


def encode(batch):
    """The first codebook alone. Real models add the others, in parallel or in turn."""
    codes = codec.encode(batch["audio"][:, None].to(device)).audio_codes[0, :, 0]
    frames = -(-batch["audio_lens"] // codec.config.hop_length)
    return {"codes": codes.short(), "codes_lens": frames}


def sequence(row):
    """Both texts and the prompt's speech are given; the model learns the speech that follows."""
    text = list(f"{row['reference_text']} {row['text']}".encode())
    given = np.concatenate([text, [START], FIRST_CODE + row["reference_codes"]])
    speech = np.append(FIRST_CODE + row["codes"], END)
    return {
        "input_ids": np.concatenate([given, speech]),
        "labels": np.concatenate([np.full(len(given), -100), speech]),
    }


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    codec = EncodecModel.from_pretrained(sys.argv[2]) if sys.argv[2:] else untrained_codec()
    codec.to(device).eval()

    # Once, where the audio is. A folder that lasts can then be copied to where you train.
    folder = scratch_folder()
    fastio.precompute(
        given_or_generated(clips=8, sample_rate=24000),
        folder,
        sample_rate=codec.config.sampling_rate,
        fn=encode,
        key="encodec",
        reads=["audio"],
        drop=["audio"],
    )

    corpus = fastio.Corpus(folder)
    by = "speaker" if corpus.speakers else None
    dataset = fastio.SpeechDataset(
        corpus,
        tokenizer=fastio.RowTokenizer(sequence),
        reference=fastio.Reference(by, min_seconds=1, max_seconds=10, crop=False),
        extra=(),  # The codes are in the sequence, so batches need no copy of them.
    )
    loader = fastio.Loader(dataset, max_batch_tokens=4096, pack=True, shuffle=True, device=device)

    config = Qwen2Config(
        vocab_size=FIRST_CODE + codec.config.codebook_size,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        use_cache=False,  # With a cache, transformers lets the rows of a pack see each other.
    )
    model = Qwen2ForCausalLM(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in loader:
        loss = model(**{key: batch[key] for key in MODEL_INPUTS}).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.2f}")

"""An epoch of openai/whisper-tiny on single clips, and on the same clips joined to 30 s.

    python benchmarks/whisper.py CORPUS [CLIPS]

The corpus needs a language column. Exits with an error if joining is not four times as fast.
"""

import sys
import time

import torch
import transformers

import fastio
from fastio.integrations.hf import collator, speech_dataset

MODEL = "openai/whisper-tiny"
TARGET_SHARE = 0.25
BATCH_SIZE = 2


def epoch_seconds(model, dataset):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6)
    start = time.perf_counter()
    for batch in fastio.Loader(dataset, BATCH_SIZE, collate_fn=collator(model, dataset)):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start


if __name__ == "__main__":
    clips = fastio.Corpus(sys.argv[1])[: int(sys.argv[2]) if sys.argv[2:] else None]
    rows = clips.joined(30, by="language")
    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(MODEL).train()
    epoch_seconds(model, speech_dataset(clips[:1], processor))  # Loads libraries and kernels.
    joined = epoch_seconds(model, speech_dataset(rows, processor, timestamps=0.2, prompts=0.2))
    single = epoch_seconds(model, speech_dataset(clips, processor))
    for corpus, seconds in ((clips, single), (rows, joined)):
        full = corpus.durations.mean() / 30
        print(f"{len(corpus)} rows that fill {full:.0%} of the window: {seconds:.1f} s")
    print(f"Joined rows take {joined / single:.1%} of the time")
    sys.exit(joined / single > TARGET_SHARE)

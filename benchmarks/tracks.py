"""Timed text at scale: the first start, and each rank's time and memory at the second.

    python benchmarks/tracks.py --words 10000000

The corpus is a folder of one-hour recordings with captions as YODAS v3 writes them, of 9,000 words
each. Links repeat one silent recording and a few transcripts, and each link is read on its own.
Memory is what is private to the process, beyond `import torch`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

WORDS_A_CUE, CUES, CUE_MS = 9, 1000, 3600
TRANSCRIPTS = 16

RANK = """
import resource, sys, time
import psutil, torch

def sizes():
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    return psutil.Process().memory_full_info().uss, peak_bytes

def report(step):
    global start
    held, peak = ((now - then) / 1e6 for now, then in zip(sizes(), before))
    seconds = time.process_time() - start
    print(f"  {step:36}{seconds:6.2f} s of CPU {held:5.0f} MB, at most {peak:.0f}")
    start = time.process_time()

before, start = sizes(), time.process_time()
import fastio

corpus = fastio.Corpus(sys.argv[1])
report(f"open {len(corpus):,} cues")
if (at := sys.argv[2]) != "open":
    if at != "cues":
        corpus = corpus.windows(30, at=at)
        report(f"{len(corpus):,} windows at={at!r}")
    dataset = fastio.SpeechDataset(corpus, features="whisper", timed={"words": "spans"})
    loader = fastio.Loader(dataset, batch_size=8, shuffle=True, seed=0, rank=3, world_size=8)
    next(batches := iter(loader))
    report("first batch, with its words")
"""


def captions(random, vocabulary):
    ranks = np.minimum(random.zipf(1.2, (CUES, WORDS_A_CUE)), len(vocabulary)) - 1
    return [
        {
            "start": number * CUE_MS,
            "text": " ".join(words),
            "words": [{"t": 350 * place, "w": f" {word}"} for place, word in enumerate(words)],
        }
        for number, words in enumerate(vocabulary[ranks].tolist())
    ]


def write_corpus(scratch, words):
    random = np.random.default_rng(0)
    letters = random.integers(ord("a"), ord("z"), (100_000, 5), np.uint8)
    vocabulary = letters.view("S5").ravel().astype(str)
    soundfile.write(scratch / "hour.wav", np.zeros(CUES * CUE_MS * 8, np.int16), 8000)
    for number in range(TRANSCRIPTS):
        document = {"transcript": captions(random, vocabulary)}
        (scratch / f"{number}.json").write_text(json.dumps(document))
    (folder := scratch / "talks").mkdir()
    for number in range(-(-words // (WORDS_A_CUE * CUES))):
        (folder / f"video{number:06}.wav").symlink_to(scratch / "hour.wav")
        (folder / f"video{number:06}.json").symlink_to(scratch / f"{number % TRANSCRIPTS}.json")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--words", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FASTIO_CACHE_DIR"] = f"{scratch}/cache"
        folder = write_corpus(Path(scratch), options.words)
        for step in ("open", "cues", "pauses", "grid"):
            print("The first start:" if step == "open" else "A later start:", flush=True)
            subprocess.run([sys.executable, "-c", RANK, folder, step], check=True)


if __name__ == "__main__":
    main()

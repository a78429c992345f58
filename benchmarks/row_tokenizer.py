"""Times the first and the second start of a dataset whose RowTokenizer is a pypinyin G2P.

    python benchmarks/row_tokenizer.py DATA [--rows 100000]

DATA holds text/commonvoice_tsv/zh-CN.tsv, whose sentences are paired into distinct transcripts.
Each row has a WAV file of its own. A start is a new process, timed from after its imports until
the dataset is made. The exit status is 1 if the ids are wrong or a second start takes a second.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from pypinyin import Style, lazy_pinyin

from fastio import RowTokenizer, SpeechDataset

TARGET_SECONDS = 1.0
LENGTHS = 50


def pinyin(row):
    return list(" ".join(lazy_pinyin(row["text"], Style.TONE3)).encode())


def write_corpus(data, folder, count):
    lines = (data / "text/commonvoice_tsv/zh-CN.tsv").read_text("utf-8").splitlines()[1:]
    sentences, random = [line.split("\t")[2] for line in lines], np.random.default_rng(0)
    seconds = np.linspace(2, 10, LENGTHS).round(2).tolist()
    for number, length in enumerate(seconds):
        soundfile.write(folder / f"{number}.wav", np.zeros(int(length * 16000)), 16000)
    with open(folder / "manifest.jsonl", "w") as manifest:
        for row, (first, second) in enumerate(random.choice(sentences, (count, 2)).tolist()):
            os.link(folder / f"{row % LENGTHS}.wav", folder / f"clip{row}.wav")
            record = {"audio_filepath": f"clip{row}.wav", "duration": seconds[row % LENGTHS]}
            print(json.dumps(record | {"text": f"{first[:12]}{row}{second[-8:]}"}), file=manifest)


def start(folder):
    """Prints the wall and CPU seconds of one start."""
    before = time.perf_counter(), time.process_time()
    tokenizer = RowTokenizer(pinyin, key="pinyin")
    dataset = SpeechDataset(folder / "manifest.jsonl", features="kaldi", tokenizer=tokenizer)
    print(time.perf_counter() - before[0], time.process_time() - before[1])
    for row in range(0, len(dataset), len(dataset) // 20 + 1):
        if (item := dataset[row])["tokens"].tolist() != pinyin(item):
            sys.exit(f"row {row} has the wrong ids")


def timed_start(folder):
    command = [sys.executable, __file__, str(folder), "--start"]
    environment = {**os.environ, "FASTIO_CACHE_DIR": str(folder / "cache")}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return tuple(map(float, output.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--start", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.start:
        return start(options.data)
    with tempfile.TemporaryDirectory() as name:
        write_corpus(options.data, folder := Path(name), options.rows)
        print(f"first start of {options.rows:,} rows: {timed_start(folder)[0]:.2f} s", flush=True)
        wall, cpu = map(
            statistics.median, zip(*(timed_start(folder) for _ in range(3)), strict=True)
        )
    print(f"second start: {wall:.2f} s, and {cpu:.2f} s of CPU (medians of 3)")
    return int(wall >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())

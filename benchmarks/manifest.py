"""Time and peak memory of opening a JSON lines manifest, and the cost of a batch's rows.

    python benchmarks/manifest.py [--rows 1000000]

Each size is opened in a fresh process, three times; the fastest run is shown. Memory is the growth
of the peak resident set from just before the manifest is opened. Linux only.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

MAX_SECONDS_PER_MILLION = 2.0
MAX_MEMORY_PER_BYTE = 1.5
MAX_COST_OF_TENFOLD = 12
WORDS = ("the", "of", "and", "to", "a", "in", "that", "he", "was", "it", "his", "with", "which")


def write_manifest(path: Path, rows: int, words: int, repeat_names: bool) -> None:
    generator = random.Random(0)
    texts = [
        " ".join(generator.choices(WORDS, k=generator.randint(1, 2 * words))) for _ in range(999)
    ]
    with open(path, "w") as file:
        for row in range(rows):
            speaker, clip = divmod(row, 400)
            name = f"{clip:04}" if repeat_names else f"{speaker}-{clip:04}"
            audio = f"train/{speaker}/{name}.flac"
            seconds = generator.randint(100, 2000) / 100
            text = texts[row % len(texts)]
            file.write(
                f'{{"audio_filepath": "{audio}", "duration": {seconds}, "text": "{text}"}}\n'
            )


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def measure(path: str) -> dict[str, float]:
    start = time.perf_counter()
    from fastio import Corpus

    import_seconds = time.perf_counter() - start
    warnings.simplefilter("ignore")  # There is no audio.
    before, start = memory_bytes("VmRSS"), time.perf_counter()
    corpus = Corpus(path)
    assert corpus.durations.min() >= 1
    seconds, memory = time.perf_counter() - start, memory_bytes("VmHWM") - before

    batches = [random.sample(range(len(corpus)), 32) for _ in range(1000)]
    start = time.perf_counter()
    for batch in batches:
        corpus.rows(batch)
    row_seconds = (time.perf_counter() - start) / 32_000
    return {"seconds": seconds, "memory": memory, "row": row_seconds, "import": import_seconds}


def run(folder: str, rows: int, words: int, repeat_names: bool) -> dict[str, float]:
    path = Path(folder, "manifest.json")
    write_manifest(path, rows, words, repeat_names)
    command = [sys.executable, __file__, "--measure", str(path)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
    best = min(runs, key=lambda result: result["seconds"])
    best |= {"memory": max(result["memory"] for result in runs), "size": os.path.getsize(path)}
    print(
        f"{rows:>10,} rows, {best['size'] / 1e6:6.1f} MB: {best['seconds']:.2f} s "
        f"(import {best['import']:.2f} s), peak +{best['memory'] / 1e6:.0f} MB = "
        f"{best['memory'] / best['size']:.2f} x the file; rows() {best['row'] * 1e6:.1f} us a row"
    )
    return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--words", type=int, default=30, help="mean length of a transcript")
    parser.add_argument("--repeat-names", action="store_true", help="same names in each folder")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure)))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        small = run(folder, arguments.rows // 10, arguments.words, arguments.repeat_names)
        large = run(folder, arguments.rows, arguments.words, arguments.repeat_names)
    checks = {
        "seconds per million rows": (
            large["seconds"] * 1e6 / arguments.rows,
            MAX_SECONDS_PER_MILLION,
        ),
        "memory / file size": (large["memory"] / large["size"], MAX_MEMORY_PER_BYTE),
        "time for 10x the rows": (large["seconds"] / small["seconds"], MAX_COST_OF_TENFOLD),
        "memory for 10x the rows": (large["memory"] / small["memory"], MAX_COST_OF_TENFOLD),
    }
    for name, (value, target) in checks.items():
        print(f"{name}: {value:.2f} (target {target}) {'ok' if value <= target else 'MISSED'}")
    return int(any(value > target for value, target in checks.values()))


if __name__ == "__main__":
    sys.exit(main())

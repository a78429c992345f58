"""The time to the first batch with transforms, in a new process with nothing compiled.

    python benchmarks/first_batch.py LJSPEECH

The clock runs from `import fastio`, with torch already loaded. The target is at most 1 s more than
without transforms. Pitch alone is compiled by Numba, so it is also timed with that cache warm.
"""

import argparse
import os
import subprocess
import sys
import tempfile

PROGRAM = """
import sys, time, torch
start, cpu_start = time.perf_counter(), time.process_time()
import fastio
from fastio.augment import *
corpus = fastio.Corpus(sys.argv[1])
dataset = fastio.SpeechDataset(corpus, features="nemo", {options})
next(iter(fastio.Loader(dataset, 16)))
print(time.perf_counter() - start, time.process_time() - cpu_start)
"""
CASES = {
    "no transform": "",
    "Gain": "augment=Gain()",
    "SpecAugment": "augment=SpecAugment.preset('lhotse')",
    "Loudness, Dither": "augment=[Loudness(), Dither()]",
    "Speed, Reverb, Noise, SpecAugment": (
        "augment=[Speed(), Reverb(corpus[:2]), Noise(corpus), SpecAugment()]"
    ),
    "energy": "energy=True",
    "pitch": "pitch=True",
    "pitch, compiled before": "pitch=True",
}


def run(source: str, options: str, numba_folder: str) -> list[float]:
    command = [sys.executable, "-c", PROGRAM.format(options=options), source]
    environment = {**os.environ, "NUMBA_CACHE_DIR": numba_folder}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return [float(word) for word in output.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="anything that fastio.Corpus opens")
    source = parser.parse_args().source
    print("| first batch | seconds | more than without | CPU seconds |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as numba_folder:
        run(source, "", numba_folder)  # Fills the page cache.
        plain = None
        for name, options in CASES.items():
            seconds, cpu_seconds = run(source, options, numba_folder)
            plain = plain or seconds
            print(f"| {name} | {seconds:.2f} | {seconds - plain:+.2f} | {cpu_seconds:.2f} |")


if __name__ == "__main__":
    main()

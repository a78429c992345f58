"""First and second starts on large manifests, beside pyarrow's bare parse of the same file.

    python benchmarks/manifest.py [--rows 1000000] [--only cuts,tsv]

Each start is a fresh process. Times are CPU seconds without imports, the least of `--rounds`.
Memory is the growth of the peak resident set while the manifest is first opened. Linux only.
"""

import argparse
import gzip
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_FIRST_OVER_PARSE = 4
MAX_SECOND_SECONDS = 0.5
WITH_TARGETS = ("nemo", "nested", "cuts", "tsv")
WORDS = ("the", "of", "and", "to", "a", "in", "that", "he", "was", "it", "his", "with", "which")

Clip = tuple[str, str, float, str]
"""Its name, speaker, seconds and text."""


def clips(rows: int) -> Iterator[Clip]:
    generator = random.Random(0)
    texts = [" ".join(generator.choices(WORDS, k=generator.randint(2, 40))) for _ in range(999)]
    texts = [f'"{text}," he said.' if n % 30 == 7 else f"{text}." for n, text in enumerate(texts)]
    for row in range(rows):
        seconds = generator.randint(100, 2000) / 100
        yield f"{row // 400}-{row % 400:04}", str(row // 400), seconds, generator.choice(texts)


def nemo(name: str, speaker: str, seconds: float, text: str, **more: Any) -> str:
    path = f"train/{speaker}/{name}.flac"
    return json.dumps({"audio_filepath": path, "duration": seconds, "text": text, **more})


def nested(*clip: Any) -> str:
    return nemo(*clip, meta={"source": "radio", "snr": clip[2], "tags": ["read", "clean"]})


def cut(name: str, speaker: str, seconds: float, text: str) -> str:
    span = {"start": 0, "duration": seconds, "channel": 0}
    said = {"id": name, "recording_id": name, **span, "text": text, "speaker": speaker}
    source = {"type": "file", "channels": [0], "source": f"train/{speaker}/{name}.flac"}
    recording = {"id": name, "sources": [source], "sampling_rate": 16000}
    recording |= {"num_samples": round(seconds * 16000), "duration": seconds, "channel_ids": [0]}
    parts = {"supervisions": [said | {"language": "English"}], "recording": recording}
    return json.dumps({"id": f"{name}-0", **span, **parts, "type": "MonoCut"})


def common_voice(name: str, speaker: str, seconds: float, text: str) -> str:
    client = hashlib.sha512(speaker.encode()).hexdigest()
    return f"{client}\tcommon_voice_en_{name}.mp3\t{text}\t2\t0\ttwenties\tmale\t\ten\t"


TSV_HEADER = "client_id path sentence up_votes down_votes age gender accents locale segment"
FILES: dict[str, dict[str, Callable[..., str]]] = {
    "nemo": {"manifest.json": nemo},
    "nested": {"manifest.json": nested},
    "cuts": {"cuts.jsonl.gz": cut},
    "tsv": {"train.tsv": common_voice},
    "pipes": {"list.txt": lambda name, speaker, _, text: f"wavs/{name}.wav|{speaker}|{text}"},
    "kaldi": {
        "wav.scp": lambda name, speaker, *_: f"{name} wavs/{name}.wav",
        "text": lambda name, *rest: f"{name} {rest[2]}",
        "utt2spk": lambda name, speaker, *_: f"{name} {speaker}",
        "utt2dur": lambda name, _, seconds, text: f"{name} {seconds}",
    },
}


def write(folder: Path, kind: str, rows: int) -> Path:
    for name, line in FILES[kind].items():
        path = folder / name
        with gzip.open(path, "wt", 1) if name.endswith(".gz") else open(path, "w") as file:
            file.write(TSV_HEADER.replace(" ", "\t") + "\n" if kind == "tsv" else "")
            file.writelines(line(*clip) + "\n" for clip in clips(rows))
        os.utime(path, (time.time() - 60,) * 2)  # A file that is still being written is not kept.
    # One clip for each kind, since a corpus whose audio is nowhere is not remembered.
    for clip in ("train/0/0-0000.flac", "clips/common_voice_en_0-0000.mp3", "wavs/0-0000.wav"):
        (folder / clip).parent.mkdir(parents=True)
        (folder / clip).touch()
    return folder / next(iter(FILES[kind]))


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def measure(side: str, kind: str, path: Path) -> dict[str, float]:
    import pyarrow.compute
    import pyarrow.csv
    import pyarrow.json

    from fastio import Corpus

    before, start = memory_bytes("VmRSS"), time.process_time()
    if side == "fastio":
        assert len(Corpus(path))
    elif ".json" in path.name:
        pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False))
    else:
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, autogenerate_column_names=kind != "tsv"
        )
        separator = "\t" if kind == "tsv" else "|"
        parsing = pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False)
        for name in FILES[kind]:
            pyarrow.csv.read_csv(path.with_name(name), reading, parsing)
    return {"seconds": time.process_time() - start, "memory": memory_bytes("VmHWM") - before}


def run(kind: str, rows: int, rounds: int) -> bool:
    results: dict[str, list[dict[str, float]]] = {"parse": [], "first": [], "second": []}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as caches:
        path = write(Path(folder), kind, rows)
        for number in range(rounds):
            environment = os.environ | {"FASTIO_CACHE_DIR": f"{caches}/{number}"}
            for name, found in results.items():
                side = "pyarrow" if name == "parse" else "fastio"
                command = [sys.executable, __file__, "--measure", side, kind, str(path)]
                found.append(json.loads(subprocess.check_output(command, env=environment)))
    parse, first, second = (min(each["seconds"] for each in found) for found in results.values())
    is_met = first <= MAX_FIRST_OVER_PARSE * parse and second <= MAX_SECOND_SECONDS
    print(
        f"{kind:7} pyarrow {parse:5.2f} s; first start {first:5.2f} s = {first / parse:.1f}x, "
        f"+{results['first'][0]['memory'] / 1e6:.0f} MB; second {second:.2f} s"
        + (" MISSED" if kind in WITH_TARGETS and not is_met else ""),
        flush=True,
    )
    return is_met or kind not in WITH_TARGETS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default=",".join(FILES), help="kinds of manifest")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        side, kind, path = arguments.measure
        print(json.dumps(measure(side, kind, Path(path))))
        return 0
    met = [run(kind, arguments.rows, arguments.rounds) for kind in arguments.only.split(",")]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

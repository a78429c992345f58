"""fastio beside its peers, on the same batches and cores.

Run: python benchmarks/matrix [--data FOLDER] [--docs docs]
"""

import argparse
import json
import re
import sys
import tempfile
from itertools import chain
from pathlib import Path

import reporting
from loaders import Entrant, entrants
from measuring import best_setting, measure
from workloads import WORKLOADS, prepare

from fastio._system import usable_cores


def check_same_work(shapes: dict[str, list[list[int]]]) -> None:
    """Front ends differ by a frame or two at the ends, and DALI fills up its last batch."""
    expected = next(iter(shapes.values()))
    for name, found in shapes.items():
        for (rows, bins, frames), wanted in zip(found, expected, strict=True):
            if rows < wanted[0] or bins != wanted[1] or abs(frames - wanted[2]) > 3:
                sys.exit(f"{name} gave a batch of {[rows, bins, frames]}, not {wanted}")


def run_workload(name: str, field: dict[str, Entrant], arguments: argparse.Namespace) -> dict:
    import soundfile

    workload = WORKLOADS[name]
    field = {key: entrant for key, entrant in field.items() if name not in entrant.cannot}
    with tempfile.TemporaryDirectory() as folder:
        batches = prepare(workload, arguments.data, Path(folder, name))
        settings = {key: best_setting(each, batches, workload.task) for key, each in field.items()}
        runs: dict[str, list[dict]] = {key: [] for key in field}
        for _ in range(arguments.rounds):
            for key, entrant in field.items():
                runs[key].append(measure(entrant, settings[key], batches, workload.task))
            check_same_work({key: runs[key][-1].pop("shapes") for key in field})
        audio_seconds = sum(soundfile.info(path).duration for path in chain(*batches))
    entries = [
        {"title": each.title, "is_peer": each.is_peer, "setting": settings[key], "runs": runs[key]}
        for key, each in field.items()
    ]
    result = {"title": workload.title, "audio_seconds": audio_seconds, "entries": entries}
    print(reporting.table(result), flush=True)
    return result


def hardware() -> str:
    from fastio import _core

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{usable_cores()} {model[1] if model else ''} cores, {_core.simd_level().upper()}"


def main() -> None:
    field = entrants(usable_cores())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds ljspeech/, librispeech/ and commonvoice/")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--loaders", nargs="+", choices=field, default=list(field))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/matrix.json"))
    parser.add_argument("--docs", type=Path, help="rewrite the tables and the plot in this folder")
    arguments = parser.parse_args()

    field = {key: field[key] for key in arguments.loaders}
    workloads = [run_workload(name, field, arguments) for name in arguments.workloads]
    results = {"hardware": hardware(), "workloads": workloads}
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(results, indent=1))
    if arguments.docs:
        reporting.update_page(results, arguments.docs / "benchmarks.md")
        reporting.plot(results, arguments.docs / "images" / "speed.png")


main()

"""fastio beside its peers, on the same batches and cores.

Run: python benchmarks/matrix [--data FOLDER] [--workloads NAME...] [--docs docs]
"""

import argparse
import json
import math
import os
import re
import sys
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import reporting
from loaders import Entrant, entrants
from measuring import LoaderProcess
from workloads import WORKLOADS, Batches, prepare

from fastio._util.system import usable_cores


def check_same_work(shapes: dict[str, list[list[int]]], most_frames_off: float) -> None:
    """Front ends differ at the ends, sphn keeps an MP3's padding, and DALI fills up a batch."""
    expected = next(iter(shapes.values()))
    for name, found in shapes.items():
        for (rows, bins, frames), wanted in zip(found, expected, strict=False):
            if rows < wanted[0] or bins != wanted[1] or abs(frames - wanted[2]) > most_frames_off:
                sys.exit(f"{name} gave a batch of {[rows, bins, frames]}, not {wanted}")


def run_workload(
    name: str, lists: dict[str, Batches], field: dict[str, Entrant], rounds: int
) -> dict[str, dict]:
    workload, entries = WORKLOADS[name], {}
    with ExitStack() as cleanup:
        processes = {key: cleanup.enter_context(closing(LoaderProcess())) for key in field}
        for process in processes.values():
            process.wait_until_idle()
        for key, entrant in field.items():
            batches = lists[entrant.batches]
            if workload.is_segments and entrant.is_peer:
                # They take up to a tenth of a second to find a segment: one batch for each worker.
                entrant = entrant._replace(settings=entrant.settings[:1])
                batches = batches[: entrant.settings[0]["workers"]]
            entries[key] = {
                "title": entrant.title,
                "is_peer": entrant.is_peer,
                "audio_seconds": sum(clip.seconds for clip in chain(*batches)),
                **processes[key].start(entrant, batches, workload.task),
            }
            if len(entries[key]["shapes"]) != len(batches):
                sys.exit(f"{key} gave {len(entries[key]['shapes'])} of {len(batches)} batches")
        shapes = {key: entry.pop("shapes") for key, entry in entries.items()}
        check_same_work(shapes, math.inf if workload.is_augmented else 10)
        for _ in range(rounds - 1):
            for key, process in processes.items():
                entries[key]["runs"].append(process.run())
    return entries


def hardware() -> str:
    from fastio import _core

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{usable_cores()} {model[1] if model else ''} cores, {_core.simd_level().upper()}"


def main() -> None:
    field = entrants(usable_cores())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds ljspeech/, librispeech/ and commonvoice/")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--loaders", nargs="+", choices=dict(field), default=dict(field))
    parser.add_argument("--rounds", type=int, default=3, help="0 only writes the corpora and docs")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/matrix"),
        help="keeps the corpora and the results, so that the matrix can be run in parts",
    )
    parser.add_argument("--docs", type=Path, help="rewrite the tables and the plot in this folder")
    arguments = parser.parse_args()

    folder = arguments.folder.absolute() / ("real" if arguments.data else "generated")
    os.environ["FASTIO_CACHE_DIR"] = str(folder / "cache")
    record = folder / "results.json"
    results = json.loads(record.read_text()) if record.exists() else {}
    if results.get("hardware") != hardware():
        results = {"hardware": hardware(), "workloads": {}}
    for name in arguments.workloads:
        lists = prepare(WORKLOADS[name], arguments.data, folder / name)
        chosen = {
            key: each for key, each in field if key in arguments.loaders and name in each.workloads
        }
        if chosen and arguments.rounds:
            entries = results["workloads"].setdefault(name, {})
            entries.update(run_workload(name, lists, chosen, arguments.rounds))
            record.write_text(json.dumps(results, indent=1))
            print(reporting.table(name, entries), flush=True)
    if arguments.docs:
        reporting.update_page(results, arguments.docs / "benchmarks.md")
        reporting.plot(results, arguments.docs / "images" / "speed.png")


main()

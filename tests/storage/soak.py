"""Two ranks train through failing storage, and must get the batches of a run without faults.

`run` serves the corpora and causes the faults. Each rank is this module as a program.
"""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from tests.storage import layouts
from tests.storage.object_server import ObjectServer, settings_for

SHARDS, PER_SHARD = 4, 24
_REDIRECT_SECONDS = 2.0


def write_corpora(root):
    (shards := root / "hub/o/n").mkdir(parents=True)
    (files := root / "bucket").mkdir()
    lines = ["path,text"]  # Without durations, so that each rank measures them.
    for shard in range(SHARDS):
        with tarfile.open(shards / f"{shard}.tar", "w") as tar:
            for row in range(shard * PER_SHARD, (shard + 1) * PER_SHARD):
                samples = np.random.default_rng(row).uniform(-1, 1, 4000 + row * 7919 % 8000)
                soundfile.write(clip := io.BytesIO(), samples, 16000, format="WAV")
                layouts.add(tar, f"{row}.wav", clip.getvalue())
                layouts.add(tar, f"{row}.txt", f"Row {row}.".encode())
                (files / f"{row}.wav").write_bytes(clip.getvalue())
                lines.append(f"{row}.wav,Row {row}.")
    (files / "train.csv").write_text("\n".join(lines))


def run(root, outage_seconds, *, trickle_seconds, step_seconds):
    """Gives each rank's report, and the number of requests that met each fault."""
    write_corpora(root)
    with ObjectServer(root).running() as server:
        server.redirect_seconds, server.outage = _REDIRECT_SECONDS, 503
        ranks = [
            subprocess.Popen(
                [sys.executable, "-m", __name__, *map(str, arguments)],
                cwd=Path(__file__).parents[2],
                env=os.environ | settings_for(server.url) | {"FASTIO_MAX_OUTAGE_SECONDS": "600"},
                stdout=subprocess.PIPE,
            )
            for arguments in [(root, rank, trickle_seconds, step_seconds) for rank in range(2)]
        ]
        try:
            met = _cause_faults(server, ranks, outage_seconds)
            (root / "calm").touch()
            return [json.loads(rank.communicate()[0]) for rank in ranks], met
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()


def _cause_faults(server, ranks, outage_seconds):
    def wait_for(condition):
        while not condition():
            assert all(rank.poll() is None for rank in ranks), "a rank has ended"
            time.sleep(0.05)

    def asked():
        counts = dict(server.requests)
        files = sum(count for (_, name), count in counts.items() if name.startswith("bucket"))
        return {"shards": sum(counts.values()) - files, "files": files}

    met = {}
    for number, seconds in enumerate(outage_seconds):
        limited = {"RateLimit": f'"resolvers";r=0;t={round(seconds)}'}
        faults = {"503": 503, "reset": "reset", "429": (429, limited, ""), "trickle": "trickle"}
        name = list(faults)[number % len(faults)]
        server.clear()
        server.outage = faults[name]
        wait_for(lambda: all(asked().values()))
        time.sleep(seconds)
        met[f"{number + 1}: {name} for {seconds:g} s"] = asked()
        server.outage = None
        server.clear()
        wait_for(lambda: asked()["shards"] > 8 and asked()["files"] > 20)
        if number == 1:  # Two faults meet the listings, scans and durations, and the rest training.
            wait_for(lambda: len(list(server.root.glob("opened-*"))) == 12)
        for shard in server.root.glob("hub/o/n/*.tar"):
            shard.chmod(0o600 if number % 2 else 0o644)
    return met


def _rank(root, rank, trickle_seconds, step_seconds):
    import fastio
    from fastio.storage.remote import transport

    transport.TRICKLE_SECONDS = trickle_seconds
    sources = ["hf://datasets/o/n", "s3://bucket/train.csv", str(root / "hub/o/n")]
    cases = list(product(sources, ["raise", "skip"]))

    def train(number, epochs=None):
        source, on_error = cases[number]
        dataset = fastio.SpeechDataset(source, sample_rate=16000, on_error=on_error)
        loader = fastio.Loader(
            dataset, max_batch_seconds=3, shuffle=True, seed=1, rank=rank, world_size=2
        )
        (root / f"opened-{rank}-{number}").touch()
        found, is_last = [], False
        while not is_last:
            is_last = len(found) + 1 == epochs if epochs else (root / "calm").exists()
            found.append([])
            for batch in loader:
                content = repr(batch["ids"]).encode() + batch["audio"].numpy().tobytes()
                found[-1].append(hashlib.sha256(content).hexdigest())
                time.sleep(0 if epochs else step_seconds)
            loader.close()
            dataset.release_buffers()  # So that every epoch fetches its shards again.
        return found, len(dataset.skipped_rows)

    def report_of_failure(error):
        print(f"rank {rank}: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)

    os.environ["FASTIO_CACHE_DIR"] = str(root / f"cache-{rank}")
    with ThreadPoolExecutor(len(cases)) as pool:
        runs = [pool.submit(train, number) for number in range(len(cases))]
        for each in runs:
            each.add_done_callback(
                lambda done: done.exception() and report_of_failure(done.exception())
            )
    os.environ["FASTIO_CACHE_DIR"] = str(root / f"calm-cache-{rank}")
    report = {}
    for number, (epochs, skipped) in enumerate(each.result() for each in runs):
        name = " ".join(cases[number]).replace(str(root), "")
        is_equal = epochs == train(number, len(epochs))[0]
        report[name] = {"batches": sum(map(len, epochs)), "skipped": skipped, "equal": is_equal}
    print(json.dumps(report))


if __name__ == "__main__":
    _rank(Path(sys.argv[1]), int(sys.argv[2]), *map(float, sys.argv[3:]))

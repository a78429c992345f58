"""Remote shards: starting, bytes fetched, speed beside peers, and how well batches mix.

    python benchmarks/shards.py start --rows 30000000
    python benchmarks/shards.py mix --rows 30000000
    python benchmarks/shards.py fetch
    python benchmarks/shards.py speed
    python benchmarks/shards.py mixing

The clips are generated 24 kHz MP3s of 3 to 30 s at 64 kb/s, as in Emilia. A server on loopback, in
a process of its own, gives them as S3 and over HTTP. `--scratch` keeps what was generated.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from sharded import corpora, peers
from sharded.serving import scratch_folder, serving

BATCH_SECONDS = 300
RANKS = 8
MIX_PARTS = 100

FIRST_BATCH = """
import json, sys, time
import psutil, torch

def private_bytes():
    return psutil.Process().memory_full_info().uss

before, start, cpu_start = private_bytes(), time.perf_counter(), time.process_time()
import fastio

indexes, options = sys.argv[1].split(), {"seed": 0, "rank": 3, "world_size": 8}
outputs = {"features": "parakeet", "tokenizer": fastio.Characters()}
dataset, *others = (fastio.SpeechDataset(index, **outputs) for index in indexes)
if others:
    dataset, options["steps"] = fastio.Mix(dict(enumerate([dataset, *others])), 0.5), 10**6
loader = fastio.Loader(dataset, max_batch_seconds=300, shuffle=True, **options)
if len(sys.argv) > 2:
    loader.load_state_dict(json.loads(sys.argv[2]))
next(batches := iter(loader))
spent = [time.perf_counter() - start, time.process_time() - cpu_start, private_bytes() - before]
print(json.dumps([*spent, loader.state_dict()]))
"""


def first_batch(name, indexes, *state):
    """In a new process. Gives the state after it."""
    arguments = [" ".join(map(str, indexes)), *map(json.dumps, state)]
    output = subprocess.check_output([sys.executable, "-c", FIRST_BATCH, *arguments])
    seconds, cpu_seconds, private, saved = json.loads(output)
    print(f"{name}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU, {private / 1e6:.0f} MB")
    return saved


def start(scratch, options):
    """The second start of one of eight ranks, and the same from the middle of an epoch."""
    with serving(scratch, 0.02):
        index = corpora.large_index(scratch, options.rows)

        def run(name, *state):
            return first_batch(f"{options.rows:,} rows, {name}", [index], *state)

        state, steps = run("second start"), options.rows // 800
        run("resumed", state | {"progress": [[RANKS, steps]]})
        run("resumed from 6 ranks", state | {"progress": [[6, steps]]})


def mix(scratch, options):
    """The same for a Mix of 100 indexes, each with speakers of its own."""
    with serving(scratch, 0.02):
        rows, name = options.rows // MIX_PARTS, f"{MIX_PARTS} parts, {options.rows:,} rows"
        indexes = [corpora.large_index(scratch, rows, part=f"p{n}") for n in range(MIX_PARTS)]
        first_batch(f"{name}, first start", indexes)
        state = first_batch(f"{name}, second start", indexes)
        print(f"its state: {len(json.dumps(state)):,} bytes")
        for part in state["mix"]["parts"].values():  # Two passes later.
            part["position"] += 2 * part["rows"]
        state["mix"]["window"] = None
        state = first_batch(f"{name}, resumed between windows", indexes, state)
        first_batch(f"{name}, resumed within a window", indexes, state)


def fetch(scratch, options):
    import fastio

    limits = fastio.Limits(max_window_bytes=32 << 20)
    with serving(scratch, 0) as server:
        for layout in ("webdataset", "parquet"):
            folder = corpora.shards(scratch, layout)
            stored = sum(path.stat().st_size for path in folder.iterdir())
            corpus = fastio.Corpus(f"s3://bucket/{layout}", limits=limits)
            server.counts()
            rows = []
            for rank in range(RANKS):
                dataset = fastio.SpeechDataset(corpus, sample_rate=24000, limits=limits)
                place = {"rank": rank, "world_size": RANKS, "seed": 0, "num_workers": 0}
                loader = fastio.Loader(
                    dataset, max_batch_seconds=BATCH_SECONDS, shuffle=True, **place
                )
                rows += [row for batch in loader for row in batch["index"].tolist()]
                loader.close()
            assert sorted(rows) == list(range(len(corpus)))
            requests, sent = server.counts()
            print(
                f"{layout}: {stored / limits.max_window_bytes:.1f} windows; {sent / stored:.3f}x "
                f"the shards' bytes, in requests of {sent / requests / 1e6:.2f} MB"
            )


def speed(scratch, options):
    """Audio seconds a second to 16 kHz log-mel, over the first epoch, once the corpus is open."""
    import fastio

    def ours(source):
        limits = fastio.Limits(max_window_bytes=64 << 20)
        dataset = fastio.SpeechDataset(source, features="parakeet", limits=limits)
        loader = fastio.Loader(dataset, max_batch_seconds=BATCH_SECONDS, shuffle=True, seed=0)
        yield
        yield from (batch["features_lens"].sum().item() / 100 for batch in loader)
        loader.close()

    with serving(scratch, 0.02) as server:
        local, _ = corpora.shards(scratch, "webdataset"), corpora.shards(scratch, "shar")
        loaders = {
            "fastio, local disk": lambda: ours(local),
            "fastio, S3": lambda: ours("s3://bucket/webdataset"),
            "fastio, Shar on S3": lambda: ours("s3://bucket/shar"),
            "webdataset": lambda: peers.webdataset(f"{server.url}/bucket/webdataset"),
            "Lhotse Shar": lambda: peers.shar(f"{server.url}/bucket/shar", BATCH_SECONDS),
        }
        speeds = {name: [] for name in loaders}
        for name in [*[*loaders][:3] * 3, *[*loaders][3:]]:  # fastio's epochs are short.
            next(batches := loaders[name]())
            begun = time.perf_counter()
            speeds[name].append(sum(batches) / (time.perf_counter() - begun))
    for name, found in speeds.items():
        print(f"{name}: {np.median(found):,.0f}")


def mixing(scratch, options):
    """Plans alone, for 200,000 rows in shards of 1,000 that are sorted by speaker."""
    import fastio

    for rows_per_speaker in (20, 200, 2000):
        seconds, speakers, shards = corpora.sorted_by_speaker(200_000, rows_per_speaker)
        dataset = fastio.SpeechDataset(corpora.unread_corpus(seconds, shards), sample_rate=24000)
        loader = fastio.Loader(dataset, max_batch_seconds=BATCH_SECONDS, shuffle=True, seed=0)
        plans = {
            "fastio": loader.batch_sampler,
            "Lhotse": peers.lhotse_plan(seconds, shards, BATCH_SECONDS),
        }
        for name, plan in plans.items():
            batches = list(plan)
            rows = sum(map(len, batches))
            padded = sum(len(batch) * seconds[batch].max() for batch in batches)
            distinct = [
                sum(len(np.unique(c[b])) for b in batches) / rows for c in (speakers, shards)
            ]
            print(
                f"{rows_per_speaker} rows a speaker, {name}: {1 - seconds.sum() / padded:.1%} "
                f"padding; of a batch's {rows / len(batches):.1f} rows, {distinct[0]:.1%} differ "
                f"in speaker and {distinct[1]:.1%} in shard"
            )


def main():
    parts = {part.__name__: part for part in (start, mix, fetch, speed, mixing)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    with scratch_folder(options.scratch) as scratch:
        parts[options.part](scratch, options)


if __name__ == "__main__":
    main()

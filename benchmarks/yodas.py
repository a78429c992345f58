"""An epoch over a corpus in the shape of YODAS v3, in tars behind an S3 server on loopback.

    python benchmarks/yodas.py run --hours 200
    python benchmarks/yodas.py mixing

`run` trains a small model on four ranks, and saves its place late in the epoch. Three ranks then go
on from there. It checks that each window comes once either way, counts the bytes fetched, and times
a second start. 200 hours take 10 GB of disk. `mixing` only plans, beside Lhotse's sampler.

The recordings are 48 kHz stereo Opus at 112 kb/s in WebM, with clusters of 10 s. They last 3 to 60
minutes, and repeat a few encoded ones. `--scratch` keeps what was generated.
"""

import argparse
import itertools
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from sharded.serving import scratch_folder, serving

from tests.storage import recordings

SOURCE = "s3://bucket/data/en/audio/*.tar"
MINUTES = (3, 3, 8, 8, 8, 20, 20, 60)
SHARD_HOURS = 25
WINDOW_SECONDS, BATCH_SECONDS = 30, 300
SAVED_AT = 0.85
MAX_FETCHED_RATIO, MAX_START_SECONDS = 1.3, 3


def generate(scratch, hours):
    """Gives the bytes of the shards."""
    folder = scratch / "bucket/data/en/audio"
    if not folder.exists():
        samples = recordings.sound(20, 48000)
        encoded = {
            minutes: recordings.encode("front.webm", samples, 112_000, repeats=3 * minutes)
            for minutes in set(MINUTES)
        }
        count = len(MINUTES) * int(np.ceil(hours * 60 / sum(MINUTES)))
        lengths = np.random.default_rng(0).permutation(np.resize(MINUTES, count)).tolist()
        videos = [(f"video{n:06}", encoded[each], 60 * each) for n, each in enumerate(lengths)]
        shards = int(np.ceil(hours / SHARD_HOURS))
        for number in range(shards):
            recordings.write_yodas(folder / f"{number:04}.tar", videos[number::shards])
    return sum(path.stat().st_size for path in folder.iterdir())


def loader_of(**options):
    import fastio

    dataset = fastio.SpeechDataset(
        fastio.Corpus(SOURCE).windows(WINDOW_SECONDS), features="parakeet"
    )
    return fastio.Loader(dataset, max_batch_seconds=BATCH_SECONDS, shuffle=True, seed=0, **options)


def train(scratch, _):
    """One rank, under torchrun."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    loader = loader_of(num_workers=0)  # Workers would begin to fetch the next epoch.
    if world_size == 3:
        loader.load_state_dict(json.loads((scratch / "state.json").read_text()))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer, steps = torch.optim.SGD(model.parameters(), 0.01), []
    for batch in loader:
        optimizer.zero_grad()
        model(batch["features"].mean((1, 2))[:, None]).square().mean().backward()
        optimizer.step()
        steps.append(batch["ids"])
        if (rank, world_size, len(steps)) == (0, 4, int(SAVED_AT * len(loader))):
            (scratch / "state.json").write_text(json.dumps(loader.state_dict()))
    loader.close()
    (scratch / f"steps-{world_size}-{rank}.json").write_text(json.dumps(steps))
    dist.destroy_process_group()


def start(scratch, _):
    """One of four ranks, up to its first batch."""
    import torch  # noqa: F401

    begun, cpu_begun = time.perf_counter(), time.process_time()
    next(iter(loader := loader_of(rank=1, world_size=4)))
    print(json.dumps([time.perf_counter() - begun, time.process_time() - cpu_begun]))
    loader.close()


def trained(scratch, world_size):
    """Each rank's ids, step by step."""
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world_size}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([*command, __file__, "train", "--scratch", scratch], check=True)
    paths = (scratch / f"steps-{world_size}-{rank}.json" for rank in range(world_size))
    return [json.loads(path.read_text()) for path in paths]


def flat(ranks):
    return [name for steps in ranks for ids in steps for name in ids]


def run(scratch, options):
    import fastio

    stored = generate(scratch, options.hours)
    with serving(scratch, 0.02) as server:
        windows = fastio.Corpus(SOURCE).windows(WINDOW_SECONDS)
        ids, hours = sorted(windows.ids), windows.durations.sum() / 3600
        print(f"{len(ids):,} windows, {hours:.1f} hours, {stored / 1e9:.2f} GB")
        print(f"opening fetched {server.counts()[1] / stored:.3f}x the shards' bytes")

        four = trained(scratch, 4)
        assert sorted(flat(four)) == ids
        requests, sent = server.counts()
        print(f"four ranks: each window once; {sent / stored:.3f}x, in {requests:,} requests")
        print("four ranks:", spread(four[0], lambda name: name.partition("@")[0]))

        before = flat(steps[: int(SAVED_AT * len(steps))] for steps in four)
        after = flat(trained(scratch, 3))
        assert sorted(before + after) == ids
        ratio = server.counts()[1] / (stored * len(after) / len(ids))
        print(f"resumed on three: each window once; {ratio:.3f}x the bytes of those that were left")

        output = subprocess.check_output([sys.executable, __file__, "start", "--scratch", scratch])
        seconds, cpu_seconds = json.loads(output)
        print(f"second start: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU")
    if sent > MAX_FETCHED_RATIO * stored or seconds > MAX_START_SECONDS:
        sys.exit(f"the targets are {MAX_FETCHED_RATIO}x and {MAX_START_SECONDS} s")


def spread(batches, recording_of):
    def distinct(count):
        stretches = (batches[n : n + count] for n in range(0, len(batches) - count + 1, count))
        return np.mean([len(set(map(recording_of, itertools.chain(*each)))) for each in stretches])

    rows = np.mean(list(map(len, batches)))
    stretch = min(100, len(batches))
    return (
        f"a batch of {rows:.1f} rows draws on {distinct(1):.1f} recordings, and {stretch} batches "
        f"on {distinct(stretch):.0f}"
    )


def mixing(scratch, options):
    """Plans alone, for 2,000 hours of recordings of one length, with the default limits."""
    from sharded import corpora, peers

    import fastio
    from fastio.storage.shards import SeekableShard, Shard

    rows = 2000 * 3600 // WINDOW_SECONDS
    seconds = np.random.default_rng(0).uniform(0.9, 1, rows) * WINDOW_SECONDS
    for minutes in (10, 60, 180):
        owners = np.arange(rows) // (minutes * 60 // WINDOW_SECONDS)
        shards = owners * minutes // (60 * 170)
        plans = {"Lhotse": peers.lhotse_plan(seconds, shards, BATCH_SECONDS)}
        for name, kind in (("seekable", SeekableShard), ("not seekable", Shard)):
            corpus = corpora.unread_recordings(seconds, owners, shards, kind)
            dataset = fastio.SpeechDataset(corpus, sample_rate=16000)
            loader = fastio.Loader(dataset, max_batch_seconds=BATCH_SECONDS, shuffle=True, seed=0)
            plans[f"fastio, {name}"] = loader.batch_sampler
        for name, plan in plans.items():
            print(
                f"{minutes} minutes, {name}: {spread([*itertools.islice(plan, 2000)], owners.item)}"
            )


def main():
    parts = {part.__name__: part for part in (run, mixing, train, start)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--hours", type=float, default=200)
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    with scratch_folder(options.scratch) as scratch:
        parts[options.part](scratch, options)


if __name__ == "__main__":
    main()

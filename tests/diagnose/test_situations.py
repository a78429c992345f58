"""Real loaders with delays far above a busy machine's noise."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from fastio import Loader, SpeechDataset, monitor
from fastio.diagnose.runs import read_log
from fastio.diagnose.verdicts import judge
from tests.diagnose.loops import Delayed, speech_corpus, spin, train

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="CPU use comes from /proc")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run.jsonl"


def start_slowly(worker):
    time.sleep(0.4)


def test_a_tiny_corpus_restarts_its_workers(log):
    def verdict(**options):
        loader = DataLoader(Delayed(16), 4, num_workers=2, worker_init_fn=start_slowly, **options)
        return train(loader, 0.1, epochs=3, log=log)

    first = verdict().findings[0]
    assert first.kind == "restarts"
    assert "persistent_workers=True" in first.advice
    assert "worker restarts" not in str(verdict(persistent_workers=True))


def test_the_longest_clip_pads_the_batch_and_buckets_cure_it(log, tmp_path):
    seconds = [4.0 if row % 4 == 0 else 0.5 for row in range(48)]
    dataset = SpeechDataset(speech_corpus(tmp_path, seconds))
    verdict = train(Loader(dataset, 4), 0.05, log=log)
    assert "padding" in verdict.kinds
    assert verdict.totals["padding"] == pytest.approx(1 - 5.5 / 16)
    assert verdict.totals["audio_hours"] == pytest.approx(sum(seconds) / 3600)
    cured = train(Loader(dataset, max_batch_seconds=8, shuffle=True), 0.05, log=log)
    assert cured.totals["padding"] < 0.1
    assert "padding" not in cured.kinds


@needs_proc
def test_shared_storage_slows_one_epoch(log):
    dataset = Delayed(8)
    watched = monitor(DataLoader(dataset), log=log)
    for epoch in range(4):
        dataset.seconds = 0.3 if epoch == 2 else 0
        for _ in watched:
            time.sleep(0.02)
    [finding] = [each for each in watched.verdict().findings if each.kind == "slow_epoch"]
    assert finding.headline.startswith("Epoch 2 ")
    assert "waiting for storage" in finding.headline


@needs_proc
def test_texts_padded_to_the_longest_fill_the_memory(log):
    lengths = np.random.default_rng(0).integers(5, 40, 64)
    texts = [
        {"input_ids": torch.ones(128), "attention_mask": (torch.arange(128) < length).long()}
        for length in lengths
    ]
    limit = psutil.Process().memory_info().rss
    verdict = train(DataLoader(texts, 8), 0.1, log=log, memory_limit_bytes=limit)
    assert {"padding", "memory"} <= set(verdict.kinds)
    assert verdict.totals["padding"] == pytest.approx(1 - lengths.mean() / 128)
    assert "same length" in str(verdict)


def test_a_fixed_cost_shows_when_the_batch_is_halved(log):
    images = Delayed(64)
    first = train(Loader(images, 8), 0.15, log=log)
    assert first.kinds == ["not_the_loader"]
    assert "half the batch size" in " ".join(first.notes)
    assert train(Loader(images, 4), 0.15, log=log).kinds == ["not_the_loader", "fixed_cost"]


@needs_proc
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("delay", "kind"), [(time.sleep, "storage"), (spin, "decoding")])
def test_storage_and_decoding_are_told_apart_in_a_stock_loader(log, workers, delay, kind):
    loader = DataLoader(Delayed(10, 0.3 if workers else 0.1, delay), num_workers=workers)
    verdict = train(loader, 0.005, log=log)
    assert verdict.kinds == [kind]
    assert verdict.totals["max_speedup"] > 2


@needs_proc
@pytest.mark.parametrize(("delay", "kind"), [(time.sleep, "storage"), (spin, "decoding")])
def test_storage_and_decoding_are_told_apart_on_threads(log, delay, kind):
    loader = Loader(Delayed(10, 0.15, delay), num_workers=1, threads=True)
    assert train(loader, 0.005, log=log).kinds == [kind]


@needs_proc
def test_a_fastio_loader_on_slow_storage(log, tmp_path):
    speech_corpus(tmp_path, [0.2] * 32)
    library, source = tmp_path / "slow_open.so", Path(__file__).with_name("slow_open.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", "-o", library, source], check=True)
    script = (
        "import sys, fastio\n"
        "loader = fastio.Loader(fastio.SpeechDataset(sys.argv[1]), 4, num_workers=1)\n"
        "list(fastio.monitor(loader, log=sys.argv[2]))"
    )
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    subprocess.run([sys.executable, "-c", script, tmp_path, log], check=True, env=environment)
    [finding] = judge(read_log(log)).findings
    assert finding.kind == "storage"
    assert "open" in finding.evidence


def test_a_slow_transform_is_not_blamed_on_the_files(log, tmp_path):
    def slow(batch):
        time.sleep(0.15)
        return batch

    dataset = SpeechDataset(speech_corpus(tmp_path, [0.2] * 8))
    [finding] = train(Loader(dataset, 1, num_workers=1, transform=slow), 0, log=log).findings
    assert finding.kind == "starved"
    assert "transform" in finding.advice


def test_a_healthy_run_raises_no_alarm(log, tmp_path):
    dataset = SpeechDataset(speech_corpus(tmp_path, [0.5] * 18), features="kaldi")
    loader = Loader(dataset, 4, shuffle=True)
    verdict = train(loader, lambda batch: 0.05 * len(batch["ids"]), epochs=3, log=log)
    assert verdict.kinds == ["not_the_loader"]
    assert (verdict.totals["steps"], verdict.totals["rows"]) == (15, 54)

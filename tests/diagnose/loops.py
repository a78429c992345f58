"""Datasets with injected delays, and loops over them."""

import json
import time

import numpy as np
import soundfile
import torch
from torch.utils.data import Dataset

from fastio import Corpus, monitor
from tests.audio.signals import voice


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Delayed(Dataset):
    """Each row takes `seconds`, asleep as on storage or with `spin` as in decoding."""

    def __init__(self, rows, seconds=0.0, delay=time.sleep):
        self.rows, self.seconds, self.delay = rows, seconds, delay

    def __len__(self):
        return self.rows

    def __getitem__(self, row):
        if self.seconds:
            self.delay(self.seconds)
        return torch.zeros(3, 8, 8), row % 10


def train(loader, step_seconds, *, epochs=1, **options):
    """`step_seconds` is a number, or a function of the batch."""
    watched = monitor(loader, **options)
    for _ in range(epochs):
        for batch in watched:
            time.sleep(step_seconds(batch) if callable(step_seconds) else step_seconds)
    return watched.verdict()


def speech_corpus(folder, seconds, *, rate=8000, **fields):
    records = []
    for number, length in enumerate(seconds):
        path = folder / f"clip{number}.wav"
        soundfile.write(path, voice(int(length * rate), rate=rate), rate)
        text = "a" * int(length * np.random.default_rng(number).uniform(8, 20) + 1)
        records.append({"path": str(path), "duration": length, "text": text, **fields})
    return Corpus.from_records(records)


def records(log, kind="step"):
    return [each for each in map(json.loads, log.read_text().splitlines()) if each["type"] == kind]


def write_log(path, epochs, *, run="a", gap_seconds=0, **header):
    """A version 1 log, appended. `epochs` has a list of steps' fields for each."""
    header = {"loader": "DataLoader", "is_dataloader": True, "workers": 0, "cores": 4, **header}
    now = header.pop("started", 1e9)
    with open(path, "a") as file:
        for number, steps in enumerate(epochs):
            names = {"run": run, "pass": number}
            opening = {"format": "fastio-monitor", "version": 1, "type": "run", "started": now}
            now += sum(step["wait_seconds"] + step["step_seconds"] for step in steps)
            for record in (
                {**opening, **names, **header},
                *({"type": "step", **names, **step} for step in steps),
                {"type": "epoch", **names, "ended": now, "closing_seconds": 0},
            ):
                print(json.dumps(record, separators=(",", ":")), file=file)
            now += gap_seconds
    return path


def steps(count, wait=0.001, step=0.1, **fields):
    return [{"wait_seconds": wait, "step_seconds": step, "rows": 8, **fields}] * count

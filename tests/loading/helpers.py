import threading
import time

import numpy as np
import soundfile
import torch

import fastio

VITS = {"spec": "vits-linear", "mel": "vits-mel"}


def write_clips(folder, count, *, rate=22050, suffix="wav", seconds=(0.2, 1.5), channels=1, seed=0):
    random = np.random.default_rng(seed)
    records = []
    for clip in range(count):
        path = folder / f"clip{seed}-{clip}.{suffix}"
        length = round(random.uniform(*seconds) * rate)
        soundfile.write(path, random.uniform(-0.4, 0.4, (length, channels)), rate)
        text = "word " * int(random.integers(1, 9)) + "end"
        records.append({"path": str(path), "text": text, "speaker": "bca"[clip % 3]})
    return records


def dataset_of(records, **options):
    return fastio.SpeechDataset(fastio.Corpus.from_records(records), **options)


def vits_dataset(records, **options):
    return dataset_of(records, features=VITS, tokenizer=fastio.Characters(), audio=True, **options)


def rows_of(batches):
    return [batch["index"].tolist() for batch in batches]


def assert_same_batches(actual, expected):
    actual, expected = list(actual), list(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            if isinstance(value, torch.Tensor):
                assert ours[key].dtype == value.dtype, key
                assert torch.equal(ours[key], value), key
            else:
                assert ours[key] == value, key


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("fastio")}


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()

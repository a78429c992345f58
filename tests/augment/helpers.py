import numpy as np
import soundfile

from fastio.batching import Request


def items_of(dataset, *, epoch=0, seed=0):
    return list(dataset.__getitems__(Request(range(len(dataset)), epoch=epoch, seed=seed)))


def waveforms_of(dataset, **when):
    return [item["audio"].numpy() for item in items_of(dataset, **when)]


def read(record):
    return soundfile.read(record["path"], dtype="float32")[0]


def write(path, samples, rate=22050):
    soundfile.write(path, samples, rate, "FLOAT")
    return {"path": str(path)}


def decibels(signal, reference):
    return 10 * np.log10(np.mean(np.square(signal, dtype=float)) / np.mean(reference**2))

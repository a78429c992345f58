"""The accuracy table of docs/features.md.

Run from the repository's root: PYTHONPATH=. python benchmarks/accuracy.py DATA
With --nemo PYTHON or --tensorflow PYTHON, an interpreter that has nemo_toolkit 2.4.0 or
tensorflow gives the oracle for parakeet-legacy or deepspeech.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import fastio
from tests.features.accuracy import largest_errors, real_speech
from tests.features.oracles import ORACLES

NEMO = """
import torch
from nemo.collections.asr.parts.preprocessing.features import FilterbankFeatures
front_end = FilterbankFeatures(n_window_size=400, n_fft=512, nfilt=128, pad_to=0).eval()
def oracle(x):
    values, lengths = front_end(torch.from_numpy(x)[None], torch.tensor([len(x)]))
    return values[0, :, : lengths[0]].numpy()
"""
TENSORFLOW = """
import tensorflow as tf
def oracle(x):
    power = tf.raw_ops.AudioSpectrogram(
        input=(x * 32768 / 32767)[:, None], window_size=512, stride=320, magnitude_squared=True
    )
    options = {"dct_coefficient_count": 26, "upper_frequency_limit": 8000}
    return tf.raw_ops.Mfcc(spectrogram=power, sample_rate=16000, **options)[0].numpy()
"""
OVER_ALL_CLIPS = """
import sys, numpy
numpy.savez(sys.argv[2], *map(oracle, numpy.load(sys.argv[1]).values()))
"""


def run_elsewhere(python: str, program: str, clips: list) -> list:
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "clips.npz"), Path(folder, "features.npz")
        np.savez(inputs, *clips)
        command = [python, "-c", program + OVER_ALL_CLIPS, inputs, outputs]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return list(np.load(outputs).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ljspeech/ and librispeech/")
    parser.add_argument("--nemo", metavar="PYTHON")
    parser.add_argument("--tensorflow", metavar="PYTHON")
    parser.add_argument("--presets", nargs="+", default=list(ORACLES))
    arguments = parser.parse_args()
    elsewhere = {
        "parakeet-legacy": ("NeMo 2.4.0", arguments.nemo, NEMO),
        "deepspeech": ("TensorFlow", arguments.tensorflow, TENSORFLOW),
    }
    warnings.filterwarnings("ignore", ".*(mel filterbank|Empty filters)")
    for name in arguments.presets:
        clips = real_speech(arguments.data, fastio.Features.preset(name).sample_rate)
        title, python, program = elsewhere.get(name, (None, None, None))
        if python:
            outputs = run_elsewhere(python, program, clips)
        else:
            title, outputs = ORACLES[name][0], map(ORACLES[name][1], clips)
        errors = largest_errors(name, clips, outputs)
        if name == arguments.presets[0]:
            print(f"| preset | compared with | {' | '.join(errors)} |")
            print("|---" * (2 + len(errors)) + "|")
        cells = " | ".join(f"{error:.1e}" for error in errors.values())
        print(f"| `{name}` | {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

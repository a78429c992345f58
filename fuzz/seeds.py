"""Writes a fuzz target's first inputs: python -m fuzz.seeds wav|flac FOLDER."""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from tests.audio.flac_writer import STEREO_CODES, flac
from tests.audio.signals import encoded, voice


def wav_seeds():
    layouts = [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
    subtypes = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
    for (format, endian), subtype, channels in product(layouts, subtypes, [1, 2, 3]):
        yield encoded(voice(40, channels), format, subtype, endian=endian)


def flac_seeds():
    for subtype, channels, level in product(["PCM_S8", "PCM_16", "PCM_24"], [1, 2, 5], [0.0, 1.0]):
        yield encoded(voice(300, channels), "FLAC", subtype, compression_level=level)
    long_enough_to_seek = encoded(voice(50_000), "FLAC", compression_level=0.0)
    yield long_enough_to_seek
    yield long_enough_to_seek[:22] + bytes(4) + long_enough_to_seek[26:]  # no sample count
    for bits, stereo, order, rice in product([16, 32], STEREO_CODES, [2, 12, 32], ["escape", -4]):
        samples = (voice(192, 2).T * 2 ** (bits - 2)).astype(np.int64) * 2
        coefficients = [256] + [1] * (order - 1)
        yield flac(samples, bits, stereo=stereo, coefficients=coefficients, shift=8, rice=rice)


if __name__ == "__main__":
    target, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, content in enumerate({"wav": wav_seeds, "flac": flac_seeds}[target]()):
        Path(folder, f"seed-{number}").write_bytes(content)

"""Writes a fuzz target's first inputs: python -m fuzz.seeds TARGET FOLDER."""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from tests.audio.flac_writer import STEREO_CODES, flac
from tests.audio.libopus import encode, music
from tests.audio.mp3_writer import LINBITS_TABLES, MODES, random_mp3
from tests.audio.ogg_writer import repaged
from tests.audio.signals import ID3V1_TAG, encoded, encoded_by_ffmpeg, id3v2_tag, voice


def wav_seeds():
    layouts = [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
    subtypes = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
    for (format, endian), subtype, channels in product(layouts, subtypes, [1, 2, 3]):
        yield encoded(voice(40, channels), format, subtype, endian=endian)


def celt_seeds():
    """Two bytes of settings, then packets, each after two bytes of length."""
    settings = product([1, 2], [120, 240, 480, 960, 2880], [12, 64, 300])
    for number, (channels, samples, kbps) in enumerate(settings):
        packets = encode(music(channels)[9000 : 9000 + 6 * samples], samples, kbps)
        body = b"".join(len(packet).to_bytes(2, "little") + packet for packet in packets)
        yield bytes([number, 5 * number]) + body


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


def mp3_seeds():
    for rate, mode, is_mixed in product([48000, 22050, 8000], MODES, [False, True]):
        yield random_mp3(rate, mode, frames=6, is_mixed=is_mixed)
    yield random_mp3(32000, "both", frames=5, tables=LINBITS_TABLES, checksum=True, free_bytes=600)
    for rate, channels in product([8000, 24000, 44100], [1, 2]):
        tagged = encoded(voice(20_000, channels), "MP3", rate=rate, compression_level=0.95)
        yield from [tagged, tagged[700:], b"I, junk" + tagged]
        yield tagged + ID3V1_TAG + id3v2_tag(20) + b"APETAGEX" + bytes(30) + tagged


def ogg_seeds():
    short = voice(3000, 2)
    for subtype, channels in product(["OPUS", "VORBIS"], [1, 2, 3]):
        content = encoded(voice(3000, channels), "OGG", subtype, compression_level=1.0)
        yield from [content, content + ID3V1_TAG + content, repaged(content, segments=2)]
    yield repaged(encoded(voice(40_000), "OGG", "OPUS", compression_level=1.0), segments=5)
    yield encoded_by_ffmpeg(short, "ogg", "flac")
    yield encoded_by_ffmpeg(short, "ogg", "libopus")


if __name__ == "__main__":
    target, folder = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(globals()[f"{target}_seeds"]()):
        Path(folder, f"seed-{number}").write_bytes(content)

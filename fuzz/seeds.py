"""Writes the first inputs of fuzz targets: python -m fuzz.seeds FOLDER TARGET [TARGET ...]."""

import sys
from itertools import product
from pathlib import Path

import numpy as np

from tests.audio.flac_writer import STEREO_CODES, flac
from tests.audio.libopus import encode, music
from tests.audio.mp3_writer import LINBITS_TABLES, MODES, random_mp3
from tests.audio.ogg_writer import repaged
from tests.audio.signals import ID3V1_TAG, encoded, encoded_by_ffmpeg, id3v2_tag, remuxed, voice
from tests.audio.sphere_writer import sphere_with_shorten
from tests.audio.track_writer import matroska, mp4, track_of
from tests.storage import recordings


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


def pcm_seeds():
    subtypes = ["PCM_S8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
    for format, subtype, channels in product(["AIFF", "AU", "NIST"], subtypes, [1, 2]):
        is_rare = format == "NIST" and subtype not in ("PCM_16", "ULAW", "ALAW")
        if not is_rare:
            yield encoded(voice(40, channels), format, subtype)
    for format in ["AIFF", "AU", "NIST"]:
        yield encoded(voice(40), format, "PCM_16", endian="LITTLE")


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


def _short(format, codec, channels=1, **options):
    """With enough packets for several seek points, and few bytes."""
    encoder = {} if codec == "flac" else {"b": "6000"}
    samples = voice(700 if codec == "flac" else 8500, channels, rate=8000)
    return encoded_by_ffmpeg(samples, format, codec, rate=8000, encoder=encoder, **options)


def adts_seeds():
    for channels in [1, 2]:
        content = _short("adts", "aac", channels)
        yield from [content, id3v2_tag(9) + content + id3v2_tag(20) + content + ID3V1_TAG]


def matroska_seeds():
    for codec, options in product(["libopus", "aac", "flac"], [{}, {"live": "1"}]):
        yield _short("matroska", codec, 2, cluster_time_limit="300", **options)
    yield _short("matroska", "libopus", video="mpeg4")
    yield remuxed(encoded(voice(3000), "OGG", compression_level=1.0), "webm")
    track = track_of(_short("webm", "libopus"))
    for lacing in ["xiph", "ebml"]:
        yield matroska(track, lacing=lacing, padding_ns={10: 10**7}, seconds=1)
    yield matroska(track._replace(packets=track.packets[:1] * 10), lacing="fixed", is_live=True) * 2
    yield matroska(track._replace(milliseconds=[20 * i + i // 20 * 500 for i in range(60)]))


def mp4_seeds():
    fragments = ["frag_keyframe", "empty_moov+default_base_moof+global_sidx", "empty_moov"]
    for codec in ["aac", "libopus", "flac"]:
        yield _short("mp4", codec, 2)
    for flags in fragments:
        yield _short("mp4", "aac", movflags=flags, frag_duration="400000")
    yield _short("mp4", "aac", video="mpeg4", movflags="empty_moov+omit_tfhd_offset")
    yield _short("mov", "aac", video="mpeg4")
    track = track_of(_short("mp4", "aac"))
    yield mp4(track, edits=[(100, -1), (5000, 2112)], chunks=(1, 2), is_wide=True)
    yield mp4(track, gapless=(2112, 128, 8000), durations=[1024, 9000] + [1024] * 8)


def ffmpeg_seeds():
    kinds = ["mp4 alac", "wv wavpack", "asf wmav2", "avi pcm_u8", "matroska mp2", "mpegts mp2"]
    for kind in kinds:
        yield encoded_by_ffmpeg(voice(12_000, 2), *kind.split(), rate=16000)
    yield sphere_with_shorten((voice(3000) * 2**12).astype(np.int16))


def long_seeds():
    """For tests/native: shorter files are read whole, and have too few cues for a grid."""
    return (recordings.recording(kind, 45.0) for kind in recordings.KINDS if kind != "mp2")


if __name__ == "__main__":
    folder, *targets = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for target in targets:
        for number, content in enumerate(globals()[f"{target}_seeds"]()):
            Path(folder, f"{target}-{number}").write_bytes(content)

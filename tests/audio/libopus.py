"""libopus itself, as the encoder and the reference for the CELT decoder."""

import ctypes
import struct
from ctypes import byref, c_int, c_uint32, c_void_p
from functools import cache

import numpy as np

from fastio.audio.decoders import libopus_candidates
from tests.audio.ogg_writer import FIRST, LAST, Page, join
from tests.audio.signals import voice

ONLY_CELT, ANY_MODE = 2051, 2049
REQUESTS = {"bitrate": 4002, "vbr": 4006, "bandwidth": 4008, "complexity": 4010, "channels": 4022}
REQUESTS |= {"is_intra": 4042, "never_inverts": 4046}
_FINAL_RANGE, _SET_GAIN = 4031, 4034


@cache
def library():
    found = ctypes.CDLL(next(libopus_candidates()))
    found.opus_encoder_create.restype = found.opus_decoder_create.restype = c_void_p
    return found


def _address(array):
    return c_void_p(array.ctypes.data)


@cache
def music(channels):
    """`[L, C]` at 48 kHz: a voice, clicks, noise and silence, in channels of each relation."""
    rng = np.random.default_rng(0)
    samples = voice(48_000, 2, rate=48000)
    for start in range(1000, 48_000, 5300):
        burst = rng.standard_normal((300, 2)) * np.exp(-np.arange(300) / 60)[:, None]
        samples[start : start + 300] += 0.4 * burst
    samples[12_000:20_000, 1] = 0.5 * samples[12_000:20_000, 0]
    samples[20_000:26_000, 1] = -0.9 * samples[20_000:26_000, 0]
    samples[26_000:30_000, 1] = 0
    samples[33_000:36_000] = 0
    samples[41_000:45_000] = 0.1 * rng.standard_normal((4000, 2))
    return samples[:, :channels].copy()


def encode(samples, packet_samples, kbps, *, modes=ONLY_CELT, **settings):
    """Packets of `[L, C]` at 48 kHz. `settings` are named in REQUESTS."""
    opus, out, packets = library(), ctypes.create_string_buffer(8000), []
    encoder = c_void_p(opus.opus_encoder_create(48000, samples.shape[1], modes, byref(c_int())))
    for name, value in {"bitrate": 1000 * kbps, **settings}.items():
        assert opus.opus_encoder_ctl(encoder, REQUESTS[name], value) == 0
    for start in range(0, len(samples) - packet_samples + 1, packet_samples):
        frame = _address(samples[start:])
        size = opus.opus_encode_float(encoder, frame, packet_samples, out, len(out))
        assert size > 0
        packets.append(out.raw[:size])
    opus.opus_encoder_destroy(encoder)
    return packets


def reference(packets, channels, rate=48000, gain=0):
    """The samples, `[C, L]`, and each packet's final range; None if a packet is not valid."""
    opus, out, state = library(), np.empty((5760, channels), np.float32), c_uint32()
    decoder = c_void_p(opus.opus_decoder_create(rate, channels, byref(c_int())))
    opus.opus_decoder_ctl(decoder, _SET_GAIN, gain)
    parts, ranges = [], []
    try:
        for packet in packets:
            count = opus.opus_decode_float(decoder, packet, len(packet), _address(out), 5760, 0)
            if count < 0:
                return None
            opus.opus_decoder_ctl(decoder, _FINAL_RANGE, byref(state))
            parts.append(out[:count].copy())
            ranges.append(state.value)
    finally:
        opus.opus_decoder_destroy(decoder)
    return np.concatenate(parts).T, ranges


def ogg_opus(packets, channels, gain=0, mapping=None):
    """A file of just these packets, with no delay to drop."""
    head = b"OpusHead" + struct.pack("<BBHIhB", 1, channels, 0, 48000, gain, bool(mapping))
    head += bytes([1, channels - 1, *mapping]) if mapping else b""
    pages, position = [], 0
    for number, body in enumerate([head, b"OpusTags" + bytes(8), *packets]):
        if number >= 2:
            position += library().opus_packet_get_nb_samples(body, len(body), 48000)
        lacing = bytes([255] * (len(body) // 255) + [len(body) % 255])
        flags = FIRST if number == 0 else LAST if number == len(packets) + 1 else 0
        pages.append(Page(flags, position, 1, number, lacing, body))
    return join(pages)

"""Long recordings as FFmpeg writes them, and tars of them in the shape of YODAS v3."""

import functools
import io
import json
import tarfile
from fractions import Fraction

import av
import numpy as np

from tests.storage.layouts import add

KINDS = {  # The container, the encoder, the rate, and the options of each.
    "webm": ("webm", "libopus", 48000, {}, {"compression_level": "0"}),
    "live.webm": ("webm", "libopus", 48000, {"live": "1"}, {"compression_level": "0"}),
    "front.webm": (
        "webm",
        "libopus",
        48000,
        {"reserve_index_space": "12000", "cluster_time_limit": "9990"},
        {"compression_level": "0", "vbr": "off"},
    ),
    "opus": ("ogg", "libopus", 48000, {}, {"compression_level": "0"}),
    "ogg": ("ogg", "vorbis", 44100, {}, {"strict": "-2"}),
    "mp3": ("mp3", "libmp3lame", 44100, {}, {"compression_level": "9"}),
    "vbr.mp3": ("mp3", "libmp3lame", 22050, {}, {"abr": "1", "compression_level": "9"}),
    "bare.mp3": ("mp3", "libmp3lame", 16000, {"write_xing": "0"}, {"compression_level": "9"}),
    "m4a": ("ipod", "aac", 24000, {}, {"aac_coder": "fast"}),
    "dash.m4a": ("ipod", "aac", 24000, {"frag_duration": "10000000"}, {"aac_coder": "fast"}),
    "flac": ("flac", "flac", 16000, {}, {"compression_level": "0"}),
    "wav": ("wav", "pcm_s16le", 16000, {}, {}),
    "mp2": ("mp2", "mp2", 32000, {}, {}),
}


def sound(seconds, rate):
    """Stereo that swells and fades, so that no two stretches are alike and bit rates vary."""
    random = np.random.default_rng(0)
    levels = np.repeat(random.uniform(0, 1, int(seconds) * 2 + 2) ** 2, rate // 2)
    mono = random.standard_normal(round(seconds * rate), np.float32)
    mono *= 0.2 * levels[: len(mono)].astype(np.float32)
    return np.stack([mono, 0.5 * mono + 0.1 * np.roll(mono, 3)])


def encode(kind, samples, bit_rate=64_000, *, retime=None, repeats=1):
    """`retime(number, pts)` gives a packet's time in samples, or None to drop it.

    With `repeats` the packets come again, which is far quicker than encoding more.
    """
    format, codec, rate, options, codec_options = KINDS[kind]
    with av.open(file := io.BytesIO(), "w", format, options=options) as container:
        stream = container.add_stream(
            codec, rate, codec_options, layout="stereo", bit_rate=bit_rate
        )
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        packets = [*stream.encode(frame), *stream.encode(None)]
        if repeats > 1:
            first, step = packets[0].pts, packets[1].duration
            packets = [av.Packet(data) for data in [bytes(p) for p in packets[:-1]] * repeats]
            for number, packet in enumerate(packets):
                packet.stream, packet.time_base = stream, Fraction(1, rate)
                packet.pts, packet.duration = first + number * step, step
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = retime(number, packet.pts) if retime else packet.pts
            if packet.pts is not None:
                container.mux(packet)
    return file.getvalue()


@functools.cache
def recording(kind, seconds=120.3):
    return encode(kind, sound(seconds, KINDS[kind][2]))


def transcript(seconds):
    """A cue of five words every 4.7 s."""
    words = [
        {"t": 800 * number, "w": word} for number, word in enumerate(["a", "b", "c", "d", "e"])
    ]
    starts = range(0, int(seconds - 4) * 1000, 4700)
    return [{"start": start, "text": "a b c d e", "words": words} for start in starts]


def write_yodas(path, videos):
    """Each video is an id, the bytes of its WebM, and its seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content, seconds in videos:
            add(tar, f"{name}.json", json.dumps({"transcript": transcript(seconds)}).encode())
            add(tar, f"{name}.webm", content)

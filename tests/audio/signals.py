"""Generated audio, and shorthands for decoding it."""

import io
from pathlib import Path
from tempfile import NamedTemporaryFile

import av
import numpy as np
import soundfile

from fastio.audio.decode import ALL_CHANNELS, decode
from fastio.audio.source import AudioSource

ID3V1_TAG = b"TAG" + b"\xff" * 125


def voice(samples, channels=1, *, rate=16000, seed=0):
    """`[L, C]`: gliding harmonics under a swelling envelope, over a little noise."""
    rng = np.random.default_rng(seed)
    seconds = np.arange(samples)[:, None] / rate
    phase = 2 * np.pi * rng.uniform(110, 220, channels) * (seconds + 0.02 * np.sin(5 * seconds))
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9))
    swell = 0.02 + np.sin(3 * seconds + 0.5) ** 2
    return (swell * (0.3 * tone + 0.01 * rng.standard_normal(tone.shape))).astype(np.float32)


def encoded(samples, format, subtype=None, *, rate=16000, **options):
    stream = io.BytesIO()
    soundfile.write(stream, samples, rate, subtype, format=format, **options)
    return stream.getvalue()


def encoded_by_ffmpeg(samples, format, codec, *, rate=48000, video=None, encoder=(), **options):
    """`video` is the codec of a picture track, which comes first. `encoder` has its options."""
    file = NamedTemporaryFile()  # noqa: SIM115  FFmpeg opens it again to move an index forward.
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[samples.shape[1]]
    with av.open(file.name, "w", format, options=options) as container:
        pictures = container.add_stream(video, 1, width=32, height=32) if video else None
        track = container.add_stream(codec, rate, dict(encoder), layout=layout)
        if codec == "wmav2":  # It has no default.
            track.bit_rate = 128_000
        for second in range(len(samples) // rate if video else 0):
            picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
            picture.pts = second
            container.mux(pictures.encode(picture))
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(track.encode(frame) + track.encode(None))
    with file:
        return file.read()


def remuxed(content, format, **options):
    result = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(result, "w", format, options) as target:
        stream = target.add_stream_from_template(source.streams.audio[0], opaque=True)
        for packet in source.demux(audio=0):
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return result.getvalue()


def in_memory(content):
    return AudioSource("clip", data=bytes(content))


def decoded(content, channel=ALL_CHANNELS, **options):
    return decode(in_memory(content), channel=channel, **options)[0]


def soundfile_samples(content):
    """`[C, L]`."""
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0].T.copy()


def _ffmpeg_frames(container):
    stream = container.streams.audio[0]
    if (decoder := stream.codec_context).name == "opus":  # FFmpeg's own is up to 2e-3 off libopus.
        decoder = av.CodecContext.create("libopus", "r")
        decoder.extradata, decoder.layout = stream.extradata, stream.layout
        decoder.options = {"request_sample_fmt": "flt"}
    return (frame for packet in container.demux(stream) for frame in decoder.decode(packet))


def ffmpeg_samples(content):
    """`[C, L]`."""
    parts = []
    with av.open(io.BytesIO(content)) as container:
        for frame in _ffmpeg_frames(container):
            part = frame.to_ndarray()
            if not frame.format.is_planar:
                part = part.reshape(frame.samples, -1).T
            parts.append(part if part.dtype.kind == "f" else part / 2 ** (8 * part.itemsize - 1))
    return np.hstack(parts).astype(np.float32)


def bytes_read():
    return int(Path("/proc/thread-self/io").read_text().split()[1])


def id3v2_tag(size):
    return b"ID3\4\0\0" + bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0)) + bytes(size)

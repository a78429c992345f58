"""Other readers. Each gives a row's mono samples and their rate, and seeks to a segment."""

from collections.abc import Callable
from functools import partial

import av
import numpy as np
import soundfile
import sphn
from corpora import Row
from torchcodec.decoders import AudioDecoder, WavDecoder

Reader = Callable[[Row], tuple[np.ndarray, int]]
RATE = 16000


def _mean(channels: np.ndarray) -> np.ndarray:
    """Of `[C, L]`. On interleaved samples, `mean` is several times slower."""
    return channels[0] if len(channels) == 1 else (channels[0] + channels[1]) * np.float32(0.5)


def with_soundfile(row: Row) -> tuple[np.ndarray, int]:
    with soundfile.SoundFile(row["path"]) as file:
        rate, count = file.samplerate, -1
        if "offset" in row:
            file.seek(round(row["offset"] * rate))
            count = round(row["duration"] * rate)
        return _mean(file.read(count, "float32", always_2d=True).T), rate


def with_sphn(row: Row) -> tuple[np.ndarray, int]:
    if "offset" in row:
        channels, rate = sphn.read(row["path"], row["offset"], row["duration"])
    else:
        channels, rate = (sphn.read_opus if row["path"].endswith("opus") else sphn.read)(
            row["path"]
        )
    return _mean(channels), rate


def with_torchcodec(row: Row, **conversion: int) -> tuple[np.ndarray, int]:
    is_plain_wav = row["path"].endswith("wav") and not conversion
    decoder = WavDecoder(row["path"]) if is_plain_wav else AudioDecoder(row["path"], **conversion)
    if "offset" in row:
        found = decoder.get_samples_played_in_range(row["offset"], row["offset"] + row["duration"])
    else:
        found = decoder.get_all_samples()
    return _mean(found.data.numpy()), found.sample_rate


def with_pyav(row: Row) -> tuple[np.ndarray, int]:
    start, seconds = row.get("offset", 0), row["duration"]
    with av.open(row["path"]) as container:
        stream, fifo, first = container.streams.audio[0], av.AudioFifo(), None
        if start:
            container.seek(int(start / stream.time_base), stream=stream)
        for packet in container.demux(stream):
            if packet.size and (packet.pts + packet.duration) * packet.time_base < start - 0.1:
                continue
            for frame in packet.decode():
                first = frame.time if first is None else first
                frame.pts, rate = None, frame.sample_rate
                fifo.write(frame)
            if first is not None and first + fifo.samples / rate >= start + seconds:
                break
        frame = fifo.read()
    stored = frame.to_ndarray()
    channels = stored if frame.format.is_planar else stored.reshape(frame.samples, -1).T
    if channels.dtype.kind == "i":
        channels = channels.astype(np.float32) * np.float32(2.0 ** (1 - 8 * channels.itemsize))
    skip = max(0, round((start - first) * rate))
    return _mean(channels[:, skip : skip + round(seconds * rate)]), rate


PEERS: dict[str, Reader] = {
    "soundfile": with_soundfile,
    "sphn": with_sphn,
    "TorchCodec": with_torchcodec,
    # FFmpeg's resampler is faster than soxr, with a shorter filter.
    "TorchCodec, resampling": partial(with_torchcodec, sample_rate=RATE, num_channels=1),
    "PyAV": with_pyav,
}

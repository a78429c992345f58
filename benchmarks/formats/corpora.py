"""The same speech in each format, as clips and as one long recording."""

import json
import shutil
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import soundfile
import soxr

CLIPS, SEGMENTS, SEGMENT_SECONDS = 16, 32, 5
# Seeking in these takes no table, and an hour of them takes 500 MB.
RECORDING_SECONDS, LOSSLESS_RECORDING_SECONDS = 3600, 600
_ENCODED_SECONDS = 60


class Format(NamedTuple):
    title: str
    suffix: str
    rate: int
    channels: int = 1
    subtype: str | None = None
    """soundfile's, where it is the writer."""
    encoder: str | None = None
    """Otherwise FFmpeg's."""
    kbps: int = 0


FORMATS = {
    "wav": Format("WAV, 16 kHz", "wav", 16000, subtype="PCM_16"),
    "wav-24": Format("WAV, 48 kHz, 24-bit", "wav", 48000, subtype="PCM_24"),
    "flac": Format("FLAC, 16 kHz", "flac", 16000, subtype="PCM_16"),
    "flac-24": Format("FLAC, 48 kHz, 24-bit", "flac", 48000, subtype="PCM_24"),
    "mp3-vbr": Format("MP3, 24 kHz, soundfile's default", "mp3", 24000, subtype="MPEG_LAYER_III"),
    "mp3-48": Format("MP3, 48 kHz, 64 kb/s", "mp3", 48000, 1, None, "libmp3lame", 64),
    "mp3-44": Format("MP3, 44.1 kHz stereo, 128 kb/s", "mp3", 44100, 2, None, "libmp3lame", 128),
    "m4a-16": Format("M4A, 16 kHz, 32 kb/s", "m4a", 16000, 1, None, "aac", 32),
    "m4a-44": Format("M4A, 44.1 kHz stereo, 128 kb/s", "m4a", 44100, 2, None, "aac", 128),
    "opus-16": Format("Ogg Opus, 16 kHz, 24 kb/s", "opus", 16000, 1, None, "libopus", 24),
    "opus-48": Format("Ogg Opus, 48 kHz, 64 kb/s", "opus", 48000, 1, None, "libopus", 64),
    "webm": Format("WebM Opus, 48 kHz stereo, 128 kb/s", "webm", 48000, 2, None, "libopus", 128),
    "vorbis-16": Format("Ogg Vorbis, 16 kHz", "ogg", 16000, subtype="VORBIS"),
    "vorbis-44": Format("Ogg Vorbis, 44.1 kHz stereo", "ogg", 44100, 2, subtype="VORBIS"),
}

Row = dict[str, Any]


def prepare(format: Format, data: Path | None, folder: Path) -> dict[str, list[Row]]:
    """The rows of "clips" and of "segments". A folder that was written before is used as it is."""
    listing = folder / "rows.json"
    if not listing.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        speech = [_samples(path, format) for path in _sources(data, folder)]
        clips = [
            {"path": _encode(folder / f"{i}.{format.suffix}", samples, format).name}
            | {"duration": len(samples) / format.rate}
            for i, samples in enumerate(speech)
        ]
        listing.write_text(
            json.dumps({"clips": clips, "segments": _segments(speech, format, folder)})
        )
    return {
        kind: [row | {"path": str(folder / row["path"])} for row in rows]
        for kind, rows in json.loads(listing.read_text()).items()
    }


def _sources(data: Path | None, folder: Path) -> list[Path]:
    if not data:
        from fastio.bench.generated import write_corpus

        write_corpus(folder / "generated", clips=CLIPS, sample_rate=22050)
        data = folder / "generated"
    return sorted(data.rglob("*.wav"))[:CLIPS]


def _samples(path: Path, format: Format) -> np.ndarray:
    """`[L, C]`. Faint noise fills the upper bands and the low bits, as a microphone's would."""
    voice = soxr.resample(*soundfile.read(path, dtype="float32"), format.rate)
    channels = [0.8 * voice, 0.6 * voice + 0.2 * np.roll(voice, 300)][: format.channels]
    noise = np.random.default_rng(0).normal(0, 3e-4, (len(voice), format.channels))
    return (np.stack(channels, axis=1) + noise).astype(np.float32)


def _encode(path: Path, samples: np.ndarray, format: Format, copies: int = 1) -> Path:
    if format.subtype:
        with soundfile.SoundFile(path, "w", format.rate, format.channels, format.subtype) as file:
            for part in np.array_split(samples, len(samples) // format.rate + 1) * copies:
                file.write(part)
        return path
    layout = ["mono", "stereo"][format.channels - 1]
    with av.open(path, "w") as container:
        stream = container.add_stream(format.encoder, format.rate, layout=layout)
        stream.bit_rate = 1000 * format.kbps
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = format.rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def _loop(source: Path, path: Path) -> None:
    """Repeats its packets, since encoding an hour takes minutes."""
    with av.open(source) as short, av.open(path, "w") as long:
        stream = long.add_stream_from_template(short.streams.audio[0], opaque=True)
        found = [packet for packet in short.demux() if packet.size]
        time_base, ticks = found[0].time_base, 0
        packets = cycle(
            [(bytes(packet), after.pts - packet.pts) for packet, after in pairwise(found)]
        )
        for _ in range(len(found) * (RECORDING_SECONDS // _ENCODED_SECONDS + 1)):
            content, duration = next(packets)
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.duration = stream, time_base, duration
            packet.pts = packet.dts = ticks
            long.mux(packet)
            ticks += duration


def _segments(speech: list[np.ndarray], format: Format, folder: Path) -> list[Row]:
    samples = np.resize(np.vstack(speech), (_ENCODED_SECONDS * format.rate, format.channels))
    path, seconds = folder / f"long.{format.suffix}", RECORDING_SECONDS
    if format.suffix in ("wav", "flac"):
        seconds = LOSSLESS_RECORDING_SECONDS
        _encode(path, samples, format, copies=seconds // _ENCODED_SECONDS)
    else:
        _loop(_encode(folder / f"minute.{format.suffix}", samples, format), path)
    offsets = np.random.default_rng(0).uniform(0, seconds - SEGMENT_SECONDS, SEGMENTS).round(2)
    return [{"path": path.name, "offset": at, "duration": SEGMENT_SECONDS} for at in offsets]

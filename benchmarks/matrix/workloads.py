"""The corpora of the matrix, written once into a folder, from real speech where there is some."""

import os
import pickle
import shutil
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import recipes
import soundfile
import soxr

BATCH_SIZE = 32
RECORDINGS, RECORDING_SECONDS, SEGMENT_SECONDS = 1000, 3600, 5
_ENCODED_SECONDS = 300

_LIBRISPEECH, _COMMON_VOICE = "librispeech/**/*.flac", "commonvoice/**/*.mp3"
_ENCODINGS: dict[str, dict[str, Any]] = {
    "opus": {"format": "OGG", "subtype": "OPUS", "compression_level": 0.896}  # 32 kb/s
}


class Clip(NamedTuple):
    path: str
    seconds: float
    offset: float | None = None
    """None for a whole file."""


Batches = list[list[Clip]]


class Workload(NamedTuple):
    title: str
    task: str
    real_clips: str
    rate: int
    suffix: str
    clips: int
    crop_seconds: int | None = None
    is_segments: bool = False
    is_augmented: bool = False


_SEGMENTS = "5 s segments of 1,000 one-hour {} files to log-mel"
WORKLOADS = {
    "wav": Workload(
        "22 kHz WAV to waveform, linear and mel", "tts", "ljspeech/wavs/*", 22050, "wav", 256
    ),
    "flac": Workload("16 kHz FLAC to log-mel", "asr", _LIBRISPEECH, 16000, "flac", 384),
    "mp3": Workload("48 kHz MP3 to 16 kHz log-mel", "asr", _COMMON_VOICE, 48000, "mp3", 384),
    "mp3-24k": Workload("24 kHz MP3 to 16 kHz log-mel", "asr", _COMMON_VOICE, 24000, "mp3", 384),
    "opus": Workload("16 kHz Opus to log-mel", "asr", _LIBRISPEECH, 16000, "opus", 192),
    "short": Workload("One-second WAVs to log-mel", "asr", _LIBRISPEECH, 16000, "wav", 2048, 1),
    "augmented": Workload(
        "16 kHz FLAC to augmented log-mel",
        "asr",
        _LIBRISPEECH,
        16000,
        "flac",
        192,
        is_augmented=True,
    ),
    "two-rates": Workload(
        "24 kHz FLAC to waveform and log-mel at 24 and 16 kHz",
        "asr",
        _LIBRISPEECH,
        24000,
        "flac",
        192,
    ),
    "mp3-segments": Workload(
        _SEGMENTS.format("MP3"), "asr", _COMMON_VOICE, 24000, "mp3", 2048, is_segments=True
    ),
    "opus-segments": Workload(
        _SEGMENTS.format("Opus"), "asr", _LIBRISPEECH, 16000, "opus", 1024, is_segments=True
    ),
}


def prepare(workload: Workload, data: Path | None, folder: Path) -> dict[str, Batches]:
    """The batches, as "rows"; and for segments, the same amount as "separate" files."""
    listing = folder / "batches.pickle"
    if not listing.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if workload.is_augmented:
            recipes.write_sounds(folder)
        write = _write_segments if workload.is_segments else _write_clips
        lists = write(workload, _sources(workload, data, folder), folder)
        listing.write_bytes(pickle.dumps({key: _batched(clips) for key, clips in lists.items()}))
    return pickle.loads(listing.read_bytes())


def _batched(clips: list[Clip]) -> Batches:
    return [clips[start : start + BATCH_SIZE] for start in range(0, len(clips), BATCH_SIZE)]


def _sources(workload: Workload, data: Path | None, folder: Path) -> list[Path]:
    if data:
        return sorted(data.glob(workload.real_clips))
    from fastio.bench.generated import write_corpus

    write_corpus(folder / "generated", clips=32, sample_rate=22050)
    return sorted((folder / "generated" / "wavs").iterdir())


def _samples(path: Path, rate: int) -> np.ndarray:
    return soxr.resample(*soundfile.read(path, dtype="float32"), rate)


def _encode(path: Path, parts: Iterator[np.ndarray], workload: Workload) -> Path:
    options = _ENCODINGS.get(workload.suffix, {})
    with soundfile.SoundFile(path, "w", workload.rate, 1, **options) as file:
        for part in parts:
            file.write(part)
    return path


def _copies(sources: list[Path], workload: Workload, folder: Path) -> list[Clip]:
    seconds = {path: len(soundfile.read(path)[0]) / workload.rate for path in sources}
    clips = [
        Clip(str(shutil.copyfile(path, folder / f"{number}.{workload.suffix}")), seconds[path])
        for number, path in zip(range(workload.clips), cycle(sources))
    ]
    return sorted(clips, key=lambda clip: clip.seconds)


def _write_clips(workload: Workload, sources: list[Path], folder: Path) -> dict[str, list[Clip]]:
    """Files that are already right are used as they are; failing those, all are converted."""
    ready = [
        path
        for path in sources
        if path.suffix == f".{workload.suffix}" and soundfile.info(path).samplerate == workload.rate
    ]
    if not ready or workload.crop_seconds:
        length = workload.crop_seconds and workload.crop_seconds * workload.rate
        ready = [
            _encode(
                folder / f"source-{path.stem}.{workload.suffix}",
                iter([_samples(path, workload.rate)[:length]]),
                workload,
            )
            for path in sources
        ]
    return {"rows": _copies(ready, workload, folder)}


def _looped(source: Path, path: Path) -> Path:
    """Repeats its packets, since encoding an hour takes minutes."""
    import av

    with av.open(source) as short, av.open(path, "w") as long:
        stream = long.add_stream_from_template(short.streams.audio[0])
        found = [packet for packet in short.demux() if packet.size][:-1]  # The last is trimmed.
        time_base, step = found[1].time_base, found[1].duration
        for number, original in zip(
            range(int(RECORDING_SECONDS / time_base / step) + 2), cycle(found)
        ):
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base, packet.duration = stream, time_base, step
            packet.pts = packet.dts = found[0].pts + number * step
            long.mux(packet)
    return path


def _write_segments(workload: Workload, sources: list[Path], folder: Path) -> dict[str, list[Clip]]:
    """The recordings are hard links, which share the page cache but not their seek tables."""
    from fastio.audio.probe import probe
    from fastio.audio.source import AudioSource

    speech = np.concatenate([_samples(path, workload.rate) for path in sources])
    parts = np.resize(
        speech, (_ENCODED_SECONDS // SEGMENT_SECONDS, SEGMENT_SECONDS * workload.rate)
    )
    start = _encode(folder / f"start.{workload.suffix}", iter(parts), workload)
    recording = _looped(start, folder / f"hour.{workload.suffix}")
    paths = [folder / f"hour-{number}.{workload.suffix}" for number in range(RECORDINGS)]
    for path in paths:
        os.link(recording, path)
    pieces = [
        _encode(folder / f"piece-{number}.{workload.suffix}", iter([samples]), workload)
        for number, samples in enumerate(parts)
    ]
    for path in paths:  # As a first epoch would, this leaves each one's seek table.
        probe(AudioSource(str(path)))
    rng = np.random.default_rng(0)
    offsets = rng.uniform(0, RECORDING_SECONDS - SEGMENT_SECONDS, workload.clips).round(2)
    rows = [
        Clip(str(paths[number % RECORDINGS]), SEGMENT_SECONDS, float(offset))
        for number, offset in zip(rng.permutation(workload.clips), offsets, strict=True)
    ]
    return {"rows": rows, "separate": _copies(pieces, workload, folder)}

"""The corpora of the matrix, copied into a scratch folder from real speech where there is some."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from fastio.bench.generated import write_corpus

BATCH_SIZE = 32


class Workload(NamedTuple):
    title: str
    task: str
    real_clips: str
    rate: int
    suffix: str
    clips: int
    crop_seconds: int | None = None


WORKLOADS = {
    "wav": Workload(
        "22 kHz WAV to waveform, linear and mel", "tts", "ljspeech/wavs/*", 22050, "wav", 256
    ),
    "flac": Workload("16 kHz FLAC to log-mel", "asr", "librispeech/**/*.flac", 16000, "flac", 384),
    "mp3": Workload(
        "48 kHz MP3 to 16 kHz log-mel", "asr", "commonvoice/**/*.mp3", 48000, "mp3", 256
    ),
    "short": Workload(
        "10,000 one-second WAVs to log-mel", "asr", "librispeech/**/*.flac", 16000, "wav", 10_000, 1
    ),
}


def prepare(workload: Workload, data: Path | None, folder: Path) -> list[list[str]]:
    """Writes the files, and returns their paths in batches sorted by length."""
    folder.mkdir()
    if data:
        found = sorted(data.glob(workload.real_clips))
        sources = [path for path in found if soundfile.info(path).samplerate == workload.rate]
    else:
        write_corpus(folder / "generated", clips=32, sample_rate=22050)
        sources = sorted((folder / "generated" / "wavs").iterdir())
    if not data or workload.crop_seconds:
        sources = [_converted(path, workload, folder) for path in sources]
    seconds = [soundfile.info(path).duration for path in sources]
    order = np.argsort(np.resize(seconds, workload.clips), kind="stable")
    paths = [
        str(shutil.copyfile(sources[clip % len(sources)], folder / f"{clip}.{workload.suffix}"))
        for clip in order
    ]
    return [paths[start : start + BATCH_SIZE] for start in range(0, len(paths), BATCH_SIZE)]


def _converted(path: Path, workload: Workload, folder: Path) -> Path:
    samples = soxr.resample(*soundfile.read(path), workload.rate)
    target = folder / f"source-{path.stem}.{workload.suffix}"
    length = workload.crop_seconds and workload.crop_seconds * workload.rate
    soundfile.write(target, samples[:length], workload.rate)
    return target

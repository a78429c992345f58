"""A vocoder's random crops to log-mel beside peers that seek.

    python benchmarks/crops.py LJSPEECH [--only NAME ...]

The speech is encoded anew in each format. A ratio is the best peer's CPU time over fastio's, on one
thread. Peers know each file's length beforehand, read nothing beyond the crop, resample with soxr
and transform a whole batch of crops with one `torch.stft`.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr
import sphn
import torch
import torchaudio
from torchcodec.decoders import AudioDecoder

import fastio

CROP_SAMPLES, BATCH_SIZE, ROUNDS = 8192, 32, 5


class Workload(NamedTuple):
    suffix: str
    rate: int
    channels: int
    codec: str
    """FFmpeg's, or in capitals libsndfile's."""
    target: float
    seconds: int = 8
    is_cached: bool = False


WORKLOADS = {
    "wav48_24": Workload("wav", 48000, 1, "PCM_24", 2.5),
    "flac48_24": Workload("flac", 48000, 1, "PCM_24", 2.5),
    "flac44_stereo": Workload("flac", 44100, 2, "PCM_16", 2.5),
    "mp3_44": Workload("mp3", 44100, 2, "libmp3lame", 2.5),
    "mp3_44_long": Workload("mp3", 44100, 2, "libmp3lame", 2.5, seconds=300),
    "m4a44": Workload("m4a", 44100, 2, "aac", 1.5),
    "vorbis44": Workload("ogg", 44100, 2, "VORBIS", 1.5),
    "opus48": Workload("opus", 48000, 1, "libopus", 1.5),
    "webm48": Workload("webm", 48000, 2, "libopus", 1.5),
    "wav22_warm_cache": Workload("wav", 22050, 1, "PCM_16", 1, is_cached=True),
}


def write(path: Path, speech: np.ndarray, work: Workload) -> None:
    mono = soxr.resample(np.resize(speech, 22050 * work.seconds), 22050, work.rate)
    samples = np.stack([mono, 0.7 * np.roll(mono, 9)][: work.channels], 1)
    if work.codec.isupper():
        with soundfile.SoundFile(path, "w", work.rate, work.channels, work.codec) as file:
            for second in np.array_split(samples, work.seconds):
                file.write(second)
        return
    layout = ("mono", "stereo")[work.channels - 1]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(work.codec, work.rate, layout=layout)
        stream.bit_rate = 64000 * work.channels
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = work.rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def with_soundfile(path: str, start: float, seconds: float, rate: int) -> np.ndarray:
    return soundfile.read(path, int(seconds * rate), int(start * rate), None, "float32", True)[0].T


def with_sphn(path: str, start: float, seconds: float, rate: int) -> np.ndarray:
    return sphn.read(path, start_sec=start, duration_sec=seconds)[0]


def with_torchcodec(path: str, start: float, seconds: float, rate: int) -> np.ndarray:
    return AudioDecoder(path).get_samples_played_in_range(start, start + seconds).data.numpy()


def with_av(path: str, start: float, seconds: float, rate: int) -> np.ndarray:
    with av.open(path) as container:
        stream, frames = container.streams.audio[0], []
        container.seek(int(start / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if frame.time + frame.samples / rate > start:
                frames.append(frame)
            if frame.time + frame.samples / rate >= start + seconds:
                break
    if frames[0].format.name != "fltp":
        raise ValueError("only planar floats come out ready to use")
    first = max(round((start - frames[0].time) * rate), 0)
    return np.hstack([frame.to_ndarray() for frame in frames])[:, first:][:, : int(seconds * rate)]


def peer_batch(read: Callable, paths: list[str], work: Workload, mel: torch.nn.Module) -> None:
    rate = mel.sample_rate
    seconds = (CROP_SAMPLES + 2) / rate
    clips = []
    for path, share in zip(paths, np.random.default_rng(0).random(len(paths)), strict=True):
        samples = read(path, share * (work.seconds - seconds), seconds, work.rate)
        mono = samples[0] if work.channels == 1 else samples.mean(0)
        clips.append(mono if rate == work.rate else soxr.resample(mono, work.rate, rate))
    crops = np.zeros((len(clips), CROP_SAMPLES), np.float32)
    for crop, clip in zip(crops, clips, strict=True):
        crop[: len(clip)] = clip[:CROP_SAMPLES]  # Some peers come up short near a file's ends.
    mel(torch.from_numpy(crops)).clamp_(min=1e-5).log_()


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def measure(name: str, work: Workload, speech: np.ndarray, folder: Path) -> str:
    encoded = [folder / f"{name}-{n}.{work.suffix}" for n in range(1 if work.seconds > 60 else 4)]
    for path, part in zip(encoded, np.array_split(speech, len(encoded)), strict=True):
        write(path, part, work)
    # Copies of short files, so that they do not all stay in the CPU's cache.
    paths = [
        str(shutil.copy(path, path.with_stem(f"{name}-row{row}")) if encoded[1:] else path)
        for row, path in zip(range(BATCH_SIZE), cycle(encoded))
    ]
    mel = torchaudio.transforms.MelSpectrogram(22050, 1024, hop_length=256, n_mels=80)
    features = fastio.Features.from_torchaudio(mel, log="ln", log_floor=1e-5, resampler="soxr")
    dataset = fastio.SpeechDataset(
        fastio.Corpus.from_records({"path": path} for path in paths * 4),
        features=features,
        audio=True,
        segment_samples=CROP_SAMPLES,
        cache=folder / "cache" if work.is_cached else None,
    )
    loader = fastio.Loader(dataset, BATCH_SIZE, num_workers=0)

    def epoch() -> None:
        for _ in loader:
            pass

    epoch()
    peers = {}
    for read in (with_soundfile, with_sphn, with_torchcodec, with_av):
        job = partial(peer_batch, read, paths, work, mel)
        try:
            job()
        except (RuntimeError, ValueError, OSError):
            continue  # It cannot read this format.
        peers[read.__name__.removeprefix("with_")] = job
    jobs = {"fastio": epoch, **peers}
    rounds = [[cpu_seconds(job) for job in jobs.values()] for _ in range(ROUNDS)]
    speeds = dict(zip(jobs, BATCH_SIZE / np.min(rounds, axis=0), strict=True))
    ours, best = speeds["fastio"] * len(loader), max(peers, key=speeds.get)
    ratio = ours / speeds[best]
    return f"| {name} | {ours:,.0f} | {best} {speeds[best]:,.0f} | {ratio:.1f} | {work.target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="speech, as anything that fastio.Corpus opens")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = fastio.Corpus(arguments.source)[:8]
    speech = np.concatenate([fastio.load(row.path, sample_rate=22050)[0] for row in rows])
    print("| crops per CPU second | fastio | best peer | ratio | target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            print(measure(name, WORKLOADS[name], speech, Path(folder)), flush=True)


if __name__ == "__main__":
    main()

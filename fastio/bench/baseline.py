"""The loader that a good engineer would write with soundfile and `torch.stft`."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from fastio.audio.source import AudioSource
from fastio.errors import AudioError, SettingError
from fastio.features import Features, tables


class Task(NamedTuple):
    name: str
    description: str
    mel: Features
    linear: Features | None
    """With it, the batch also has the waveform."""

    @property
    def sample_rate(self) -> int:
        return self.mel.sample_rate

    @property
    def features(self) -> dict[str, Features]:
        return {"mel": self.mel, **({"spec": self.linear} if self.linear else {})}


# With the resampler of the baseline below.
_LOG_MEL_16K = Features.preset(
    "torchaudio",
    resampler="soxr",
    n_fft=512,
    win_length=400,
    hop_length=160,
    n_mels=80,
    log="ln",
    log_floor=1e-5,
)
_TASKS = [
    Task("tts", "waveform, linear and mel", *map(Features.preset, ["vits-mel", "vits-linear"])),
    Task("asr", "80 log-mel", _LOG_MEL_16K, None),
]


def choose_task(name: str) -> Task:
    for task in _TASKS:
        if task.name == name:
            return task
    raise SettingError(f"the task is tts or asr, got {name!r}")


class Clip(NamedTuple):
    source: AudioSource
    offset_seconds: float = 0.0
    crop_seconds: float = -1.0
    channel: int = -1


class StftDataset(Dataset[dict[str, Tensor]]):
    def __init__(self, clips: Sequence[Clip | str], task: Task) -> None:
        self.clips = [Clip(AudioSource(clip)) if isinstance(clip, str) else clip for clip in clips]
        self.task = task
        self.window = torch.from_numpy(tables.window(task.mel)).float()
        self.filters = torch.from_numpy(tables.mel_filters(task.mel)).float()

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        mel = self.task.mel
        assert mel.n_fft and mel.hop_length
        audio = torch.from_numpy(self.read(index))
        pad = (mel.n_fft - mel.hop_length) // 2 if mel.center == "same" else mel.n_fft // 2
        padded = torch.nn.functional.pad(audio[None], (pad, pad), mode="reflect")[0]
        spectrum = torch.stft(
            padded,
            mel.n_fft,
            mel.hop_length,
            len(self.window),
            self.window,
            center=False,
            return_complex=True,
        )
        # Several times faster than abs(), or than a sum over the real and imaginary axis.
        spec = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        if mel.power == 1:
            spec.add_(mel.power_eps).sqrt_()
        item = {"mel": (self.filters @ spec).clamp_(min=mel.log_floor).log_()}
        return {**item, "spec": spec, "audio": audio} if self.task.linear else item

    def read(self, index: int) -> Any:
        (path, start_byte, size_bytes, data), offset, crop_seconds, channel = self.clips[index]
        if data is None and size_bytes >= 0:
            with open(path, "rb") as archive:
                archive.seek(start_byte)
                data = archive.read(size_bytes)
        try:
            with soundfile.SoundFile(path if data is None else io.BytesIO(data)) as file:
                rate = file.samplerate
                if offset:
                    file.seek(round(offset * rate))
                samples = file.read(
                    round(crop_seconds * rate) if crop_seconds >= 0 else -1, "float32"
                )
        except soundfile.SoundFileError as error:
            raise AudioError(f"{path}: the baseline, soundfile, cannot read it ({error})") from None
        if samples.ndim > 1:
            samples = samples.mean(1) if channel < 0 else samples[:, channel].copy()
        if rate == self.task.sample_rate:
            return samples
        length = math.ceil(len(samples) * (self.task.sample_rate / rate))
        samples = soxr.resample(samples, rate, self.task.sample_rate)[:length]
        return np.pad(samples, (0, length - len(samples)))


def pad_items(items: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    batch = {}
    for key, first in items[0].items():
        lengths = [item[key].shape[-1] for item in items]
        shape = (len(items), *first.shape[:-1], max(lengths))
        if get_worker_info():
            # Straight into shared memory, which starts as zeros, as torch's own collate does.
            storage = torch.UntypedStorage._new_shared(math.prod(shape) * first.itemsize)
            padded = first.new_empty(0).set_(storage).view(shape)
        else:
            padded = first.new_zeros(shape)
        for row, item, length in zip(padded, items, lengths, strict=True):
            row[..., :length] = item[key]
        batch[key], batch[f"{key}_lens"] = padded, torch.tensor(lengths)
    return batch


def make_loader(dataset: StftDataset, batches: list[list[int]], workers: int) -> DataLoader[Any]:
    """Torch gives each worker one thread."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    return DataLoader(
        dataset,
        batch_sampler=batches,
        collate_fn=pad_items,
        num_workers=workers,
        persistent_workers=workers > 0,
    )

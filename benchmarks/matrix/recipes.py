"""Loaders for the workloads that do more than decode: augmentation, and two sample rates."""

import random
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import DataLoader

if TYPE_CHECKING:
    from fastio.bench.baseline import Task

RATE, HIGH_RATE = 16000, 24000
SPEEDS, SNR_DB, PROBABILITY = (0.9, 1.0, 1.1), (10, 20), 0.5


def write_sounds(folder: Path) -> None:
    """Fifty impulse responses of 0.5 s, and twenty noises of 5 to 60 s."""
    import soundfile

    rng = np.random.default_rng(0)
    sounds = {
        "rooms": [rng.normal(0, 0.1, 8000) * np.geomspace(1, 1e-3, 8000) for _ in range(50)],
        "noises": [rng.normal(0, 0.1, RATE * rng.integers(5, 61)) for _ in range(20)],
    }
    for name, clips in sounds.items():
        (folder / name).mkdir()
        for number, samples in enumerate(clips):
            soundfile.write(folder / name / f"{number}.wav", samples, RATE)


def _sounds(paths: list[str], name: str) -> list[Path]:
    return sorted((Path(paths[0]).parent / name).iterdir())


def _fastio_loader(paths: list[str], rows: list[list[int]], workers: int, **options: Any) -> Any:
    import fastio

    dataset = fastio.SpeechDataset(
        fastio.Corpus.from_records({"path": p} for p in paths), **options
    )
    return fastio.Loader(dataset, batch_sampler=rows, num_workers=workers)


def augmented_fastio(paths: list[str], rows: list[list[int]], task: "Task", workers: int) -> Any:
    from fastio import augment

    folder = Path(paths[0]).parent
    transforms = [
        augment.Speed(factors=SPEEDS),
        augment.Reverb(folder / "rooms", p=PROBABILITY),
        augment.Noise(folder / "noises", snr_db=SNR_DB, p=PROBABILITY),
        augment.SpecAugment(),
    ]
    return _fastio_loader(paths, rows, workers, features={"mel": "nemo"}, augment=transforms)


def plain_fastio(paths: list[str], rows: list[list[int]], task: "Task", workers: int) -> Any:
    return _fastio_loader(paths, rows, workers, features={"mel": "nemo"})


def augmented_soundfile(paths: list[str], rows: list[list[int]], task: "Task", workers: int) -> Any:
    """With soxr and SciPy, and with all the noises and responses held in memory."""
    import scipy.signal
    import soundfile
    import soxr

    from fastio.bench.baseline import StftDataset, make_loader

    rooms, noises = (
        [soundfile.read(path, dtype="float32")[0] for path in _sounds(paths, name)]
        for name in ("rooms", "noises")
    )

    class Augmenting(StftDataset):
        def read(self, index: int) -> Any:
            clip = super().read(index)
            if (speed := random.choice(SPEEDS)) != 1:
                clip = soxr.resample(clip, speed, 1)
            if random.random() < PROBABILITY:
                room = random.choice(rooms)
                wet = scipy.signal.oaconvolve(clip, room)[abs(room).argmax() :][: len(clip)]
                clip = wet * np.sqrt((clip @ clip) / (wet @ wet))
            if random.random() < PROBABILITY:
                noise = random.choice(noises)
                start = random.randint(0, max(len(noise) - len(clip), 0))
                noise = np.resize(noise[start : start + len(clip)], len(clip))
                ratio = 10 ** (-random.uniform(*SNR_DB) / 20)
                clip = clip + noise * (ratio * np.sqrt((clip @ clip) / (noise @ noise)))
            return clip

        def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
            mel = super().__getitem__(index)["mel"]
            deviation, mean = torch.std_mean(mel, 1, keepdim=True)
            mel = mel.sub_(mean).div_(deviation + 1e-5)
            for view, count, limit in ((mel, 2, 27), (mel.T, 10, 0.05 * mel.shape[1])):
                for _ in range(count):
                    width = int(random.random() * limit)
                    start = random.randrange(len(view) - width)
                    view[start : start + width] = 0
            return {"mel": mel}

    return make_loader(Augmenting(paths, task), rows, workers)


class _AugmentedCuts:
    """The transforms of icefall's recipes, with Lhotse's own extractor."""

    def __init__(self, paths: list[str]) -> None:
        import lhotse
        from lhotse import dataset

        self.cut_set = lhotse.CutSet.from_cuts
        self.cuts = [lhotse.Recording.from_file(path).to_cut() for path in paths]
        rooms, noises = (
            [lhotse.Recording.from_file(path) for path in _sounds(paths, name)]
            for name in ("rooms", "noises")
        )
        noise_cuts = self.cut_set(noise.to_cut() for noise in noises)
        self.transforms = [
            dataset.PerturbSpeed([speed for speed in SPEEDS if speed != 1], p=2 / 3),
            dataset.ReverbWithImpulseResponse(rooms, p=PROBABILITY),
            dataset.CutMix(noise_cuts, SNR_DB, PROBABILITY, pad_to_longest=False),
        ]
        self.extract = dataset.OnTheFlyFeatures(
            lhotse.Fbank(lhotse.FbankConfig(sampling_rate=RATE))
        )
        self.mask = dataset.SpecAugment(time_warp_factor=None, p=1)

    def __getitem__(self, rows: list[int]) -> dict[str, torch.Tensor]:
        cuts = self.cut_set(self.cuts[row] for row in rows)
        for transform in self.transforms:
            cuts = transform(cuts)
        return {"mel": self.mask(self.extract(cuts)[0]).mT}


def augmented_lhotse(paths: list[str], rows: list[list[int]], task: "Task", workers: int) -> Any:
    options = {"num_workers": workers, "persistent_workers": True}
    return DataLoader(_AugmentedCuts(paths), None, sampler=rows, **options)


def _at_high_rate(task: "Task") -> "Task":
    sizes = {"n_fft": 1024, "win_length": 1024, "hop_length": 256, "n_mels": 100}
    return task._replace(mel=task.mel.replace(sample_rate=HIGH_RATE, **sizes))


def two_rates_fastio(paths: list[str], rows: list[list[int]], task: "Task", workers: int) -> Any:
    features = {"mel": task.mel, "mel_24k": _at_high_rate(task).mel}
    audio = {"audio_16k": RATE, "audio": HIGH_RATE}
    return _fastio_loader(paths, rows, workers, features=features, audio=audio)


def two_rates_soundfile(paths: list[str], rows: list[list[int]], task: "Task", workers: int) -> Any:
    """One decode and one resampling, as in fastio."""
    import soxr

    from fastio.bench.baseline import StftDataset, make_loader

    class Given(StftDataset):
        def read(self, samples: Any) -> Any:
            return samples

    high, low = Given([], _at_high_rate(task)), Given([], task)

    class TwoRates(StftDataset):
        def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
            audio = self.read(index)
            audio_16k = soxr.resample(audio, HIGH_RATE, RATE)
            waveforms = {"audio": torch.from_numpy(audio), "audio_16k": torch.from_numpy(audio_16k)}
            return {**low[audio_16k], "mel_24k": high[audio]["mel"], **waveforms}

    return make_loader(TwoRates(paths, _at_high_rate(task)), rows, workers)

"""Each loader, as a function from batches of clips to one that starts an epoch.

A batch is a dict with at least `mel`. Each library is imported only by its own loader, so that it
counts towards that loader's memory and start-up time alone.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any, NamedTuple

import recipes
import torch
from torch.utils.data import DataLoader
from workloads import Batches, Clip

if TYPE_CHECKING:
    from fastio.bench.baseline import Task

Epoch = Callable[[], Iterable[dict[str, Any]]]


def _numbered(batches: Batches) -> tuple[list[Clip], list[list[int]]]:
    rows = count()
    return list(chain(*batches)), [[next(rows) for _ in batch] for batch in batches]


def _paths(batches: Batches) -> tuple[list[str], list[list[int]]]:
    clips, rows = _numbered(batches)
    return [clip.path for clip in clips], rows


def _resampled(samples: Any, rate: int, task: "Task") -> Any:
    if rate == task.sample_rate:
        return samples
    import soxr  # Faster than the resamplers of torchaudio and sphn.

    return soxr.resample(samples, rate, task.sample_rate)


def fastio_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    import fastio

    clips, rows = _numbered(batches)
    features = {"mel": task.mel, **({"spec": task.linear} if task.linear else {})}
    corpus = fastio.Corpus.from_records(
        {"path": path} if offset is None else {"path": path, "offset": offset, "duration": seconds}
        for path, seconds, offset in clips
    )
    dataset = fastio.SpeechDataset(corpus, features=features, audio=bool(task.linear))
    return fastio.Loader(dataset, batch_sampler=rows, num_workers=workers).__iter__


def soundfile_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    from fastio.audio.source import AudioSource
    from fastio.bench import baseline

    clips, rows = _numbered(batches)
    spans = [
        path if offset is None else baseline.Clip(AudioSource(path), offset, seconds)
        for path, seconds, offset in clips
    ]
    return baseline.make_loader(baseline.StftDataset(spans, task), rows, workers).__iter__


def _decoder_loader(batches: Batches, task: "Task", workers: int, decode: Callable) -> Epoch:
    """The soundfile loader with another decoder, which gives a clip's channels and their rate."""
    from fastio.bench.baseline import StftDataset, make_loader

    clips, rows = _numbered(batches)

    class Decoding(StftDataset):
        def read(self, index: int) -> Any:
            channels, rate = decode(clips[index])
            return _resampled(channels[0], rate, task)

    return make_loader(Decoding([clip.path for clip in clips], task), rows, workers).__iter__


def sphn_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    import sphn

    def decode(clip: Clip) -> tuple[Any, int]:
        if clip.offset is not None:
            return sphn.read(clip.path, clip.offset, clip.seconds)
        return (sphn.read_opus if clip.path.endswith(".opus") else sphn.read)(clip.path)

    return _decoder_loader(batches, task, workers, decode)


def torchcodec_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    from torchcodec.decoders import AudioDecoder, WavDecoder

    def decode(clip: Clip) -> tuple[Any, int]:
        if clip.path.endswith(".wav"):
            decoder = WavDecoder(clip.path)
        else:  # FFmpeg's resampler is faster than soxr.
            decoder = AudioDecoder(clip.path, sample_rate=task.sample_rate)
        if clip.offset is None:
            samples = decoder.get_all_samples()
        else:
            samples = decoder.get_samples_played_in_range(clip.offset, clip.offset + clip.seconds)
        return samples.data.numpy(), samples.sample_rate

    return _decoder_loader(batches, task, workers, decode)


class OwnDataset:
    """A user's Dataset, written for torchaudio's `load` and transforms."""

    def __init__(self, paths: list[str], task: "Task", load: Callable, transforms: Any) -> None:
        self.paths, self.task, self.load = paths, task, load
        mel = task.mel
        framing = {"n_fft": mel.n_fft, "win_length": mel.win_length, "hop_length": mel.hop_length}
        if task.linear:
            import torchaudio

            self.spectrogram = transforms.Spectrogram(power=1.0, **framing)
            self.to_mel = torchaudio.transforms.MelScale(80, task.sample_rate, n_stft=513)
        else:
            self.to_mel = transforms.MelSpectrogram(task.sample_rate, n_mels=80, **framing)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        channels, rate = self.load(self.paths[index])
        audio = torch.from_numpy(_resampled(channels[0].numpy(), rate, self.task))
        item = {"audio": audio, "spec": self.spectrogram(audio)} if self.task.linear else {}
        return {**item, "mel": self.to_mel(item.get("spec", audio)).clamp_(min=1e-5).log_()}


def torchaudio_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    import torchaudio

    from fastio.bench.baseline import make_loader

    paths, rows = _paths(batches)
    dataset = OwnDataset(paths, task, torchaudio.load, torchaudio.transforms)
    return make_loader(dataset, rows, workers).__iter__


def compat_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    from fastio import compat
    from fastio.bench.baseline import make_loader

    paths, rows = _paths(batches)
    return make_loader(OwnDataset(paths, task, compat.load, compat), rows, workers).__iter__


def spdl_loader(batches: Batches, task: "Task", workers: int, own_decoder: bool) -> Epoch:
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    from fastio.bench.baseline import StftDataset, pad_items

    paths, rows = _paths(batches)
    conversion = spdl.io.get_audio_filter_desc(sample_rate=task.sample_rate, sample_fmt="fltp")

    class SpdlDecoding(StftDataset):
        def read(self, index: int) -> Any:
            if paths[index].endswith(".wav"):
                with open(paths[index], "rb") as file:
                    samples = spdl.io.to_numpy(spdl.io.load_wav(file.read()))
                return samples[:, 0].astype("float32") / 32768
            return spdl.io.to_numpy(spdl.io.load_audio(paths[index], filter_desc=conversion))[0]

    dataset = (SpdlDecoding if own_decoder else StftDataset)(paths, task)

    def build(batch: list[int]) -> dict[str, torch.Tensor]:
        return pad_items([dataset[row] for row in batch])

    def epoch() -> Iterator[dict[str, torch.Tensor]]:
        stages = PipelineBuilder().add_source(rows)
        stages = stages.pipe(build, concurrency=workers, output_order="input")
        pipeline = stages.add_sink(2 * workers).build(num_threads=workers)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


class LhotseBatches:
    """Lhotse's on-the-fly path with its own extractors, which follow Kaldi's recipe."""

    def __init__(self, paths: list[str], task: "Task") -> None:
        import lhotse
        from lhotse.dataset import OnTheFlyFeatures

        cuts = [lhotse.Recording.from_file(path).to_cut() for path in paths]
        rate, mel = task.sample_rate, task.mel
        self.cuts = [cut if cut.sampling_rate == rate else cut.resample(rate) for cut in cuts]
        seconds = {"frame_length": (mel.win_length or mel.n_fft) / rate}
        seconds["frame_shift"] = mel.hop_length / rate
        if task.linear:
            from fastio.features.tables import mel_filters

            self.filters = torch.from_numpy(mel_filters(mel)).float().T
            extractor = lhotse.Spectrogram(lhotse.SpectrogramConfig(sampling_rate=rate, **seconds))
        else:
            self.filters = None
            extractor = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, **seconds))
        self.extract = OnTheFlyFeatures(extractor, return_audio=bool(task.linear))
        self.cut_set = lhotse.CutSet.from_cuts

    def __getitem__(self, rows: list[int]) -> dict[str, torch.Tensor]:
        features, _, *audio = self.extract(self.cut_set(self.cuts[row] for row in rows))
        if self.filters is None:
            return {"mel": features.mT}
        mel = (features @ self.filters).clamp_(min=1e-5).log_()
        return {"mel": mel.mT, "spec": features, "audio": audio[0]}


def lhotse_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    paths, rows = _paths(batches)
    options = {"num_workers": workers, "persistent_workers": True}
    return DataLoader(LhotseBatches(paths, task), None, sampler=rows, **options).__iter__


def dali_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    from nvidia.dali import fn, math, pipeline_def, types

    from fastio.features.tables import window

    (paths, _), mel = _paths(batches), task.mel

    @pipeline_def(batch_size=len(batches[0]), num_threads=workers, device_id=None)
    def graph() -> tuple[Any, ...]:
        encoded, _ = fn.readers.file(files=paths, pad_last_batch=True)
        audio, _ = fn.decoders.audio(encoded, downmix=True, dtype=types.FLOAT)
        spec = fn.spectrogram(
            audio,
            nfft=mel.n_fft,
            window_length=len(window(mel)),
            window_step=mel.hop_length,
            window_fn=window(mel).tolist(),
            power=int(mel.power),
        )
        scale = {"mel_formula": "htk" if mel.htk else "slaney", "normalize": bool(mel.norm)}
        bands = fn.mel_filter_bank(spec, sample_rate=task.sample_rate, nfilter=80, **scale)
        outputs = [math.log(math.max(bands, 1e-5)), *([spec, audio] if task.linear else [])]
        return tuple(fn.pad(output) for output in outputs)

    pipeline = graph()

    def epoch() -> Iterator[dict[str, torch.Tensor]]:
        for _ in batches:
            tensors = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())
            yield dict(zip(["mel", "spec", "audio"], tensors, strict=False))

    return epoch


def coqui_loader(batches: Batches, task: "Task", workers: int) -> Epoch:
    """Coqui leaves the spectrograms to the training process. Here its workers compute them."""
    from TTS.tts.configs.vits_config import VitsConfig
    from TTS.tts.models.vits import VitsDataset
    from TTS.tts.utils.text.tokenizer import TTSTokenizer
    from TTS.utils.audio.torch_transforms import spec_to_mel, wav_to_spec

    paths, rows = _paths(batches)
    tokenizer, config = TTSTokenizer.init_from_config(VitsConfig())
    labels = {"text": "a", "speaker_name": "", "language": "en"}
    samples = [{"audio_file": path, "audio_unique_name": path, **labels} for path in paths]
    dataset = VitsDataset(config.model_args, samples=samples, tokenizer=tokenizer)

    def collate(items: list[dict[str, Any]]) -> dict[str, Any]:
        batch = dataset.collate_fn(items)
        spec = wav_to_spec(batch["waveform"], 1024, 256, 1024, center=False)
        return {**batch, "spec": spec, "mel": spec_to_mel(spec, 1024, 80, 22050, 0, None)}

    options = {"collate_fn": collate, "num_workers": workers, "persistent_workers": True}
    return DataLoader(dataset, batch_sampler=rows, **options).__iter__


def recipe_loader(recipe: Callable, batches: Batches, task: "Task", workers: int) -> Epoch:
    return recipe(*_paths(batches), task, workers).__iter__


class Entrant(NamedTuple):
    title: str
    make: Callable[..., Epoch]
    settings: list[dict[str, Any]]
    """Each is tried, and the fastest is measured."""
    workloads: tuple[str, ...]
    is_peer: bool = True
    batches: str = "rows"
    """Which of a workload's lists it reads."""
    runs_ahead: bool = False


def entrants(cores: int) -> list[tuple[str, Entrant]]:
    """Each with its name for --loaders. No workload has two of one name."""
    workers = [{"workers": cores}, {"workers": cores + max(cores // 2, 1)}]
    decoders = [{**setting, "own_decoder": False} for setting in workers]
    decoders.append({"workers": cores, "own_decoder": True})
    lossless, segments = ("wav", "flac"), ("mp3-segments", "opus-segments")
    compressed = ("mp3", "mp3-24k", "opus")
    files = (*lossless, *compressed, "short")

    def peer(title: str, make: Callable, *workloads: str, **options: Any) -> Entrant:
        return Entrant(title, make, workers, workloads)._replace(**options)

    ours = partial(peer, settings=workers[:1], is_peer=False, runs_ahead=True)
    recipe = partial(partial, recipe_loader)
    soundfile = "DataLoader, soundfile"
    return [
        ("fastio", ours("fastio", fastio_loader, *files, *segments)),
        (
            "fastio-1",
            ours(
                "fastio, one thread",
                fastio_loader,
                *lossless,
                *compressed,
                settings=[{"workers": 1}],
            ),
        ),
        (
            "separate",
            ours("fastio, on separate clips", fastio_loader, *segments, batches="separate"),
        ),
        ("compat", peer("DataLoader, fastio.compat", compat_loader, *lossless, is_peer=False)),
        ("soundfile", peer(soundfile, soundfile_loader, *files, *segments)),
        ("sphn", peer("DataLoader, sphn", sphn_loader, *files, "mp3-segments")),
        ("torchcodec", peer("DataLoader, TorchCodec", torchcodec_loader, *files, *segments)),
        ("torchaudio", peer("DataLoader, torchaudio", torchaudio_loader, *lossless)),
        ("spdl", peer("SPDL", spdl_loader, *files, settings=decoders)),
        ("dali", peer("DALI on the CPU", dali_loader, *lossless, "short", runs_ahead=True)),
        ("lhotse", peer("Lhotse", lhotse_loader, *lossless, "mp3")),
        ("coqui", peer("Coqui's VITS loader", coqui_loader, "wav")),
        ("fastio", ours("fastio", recipe(recipes.augmented_fastio), "augmented")),
        ("plain", ours("fastio, not augmenting", recipe(recipes.plain_fastio), "augmented")),
        ("soundfile", peer(soundfile, recipe(recipes.augmented_soundfile), "augmented")),
        ("lhotse", peer("Lhotse", recipe(recipes.augmented_lhotse), "augmented")),
        ("fastio", ours("fastio", recipe(recipes.two_rates_fastio), "two-rates")),
        ("soundfile", peer(soundfile, recipe(recipes.two_rates_soundfile), "two-rates")),
    ]

"""Each preset as its model's own code computes it, one float32 clip at a time."""

from functools import cache, partial

import lhotse
import librosa
import numpy as np
import torch
import torchaudio
import transformers
from TTS.utils.audio.torch_transforms import spec_to_mel, wav_to_spec

from tests.features.reference import REFERENCES, low_frame_rate


def vits_linear(x):
    return wav_to_spec(torch.from_numpy(x)[None, None], 1024, 256, 1024, center=False)[0]


def vits_mel(x):
    return spec_to_mel(vits_linear(x)[None], 1024, 80, 22050, 0, None)[0]


@cache
def slaney_bank(sr, n_fft, n_mels, fmax=None):
    return torch.from_numpy(librosa.filters.mel(sr=sr, n_fft=n_fft, n_mels=n_mels, fmax=fmax))


def hifigan(x, sr, n_mels, fmax, n_fft=1024):
    hop, window = n_fft // 4, torch.hann_window(n_fft)
    padded = torch.nn.functional.pad(torch.from_numpy(x)[None], [3 * hop // 2] * 2, "reflect")[0]
    spectrum = torch.stft(padded, n_fft, hop, window=window, center=False, return_complex=True)
    magnitudes = (spectrum.real**2 + spectrum.imag**2 + 1e-9).sqrt()
    return (slaney_bank(sr, n_fft, n_mels, fmax) @ magnitudes).clamp(min=1e-5).log()


def tacotron2(x):
    options = {"n_fft": 1024, "hop_length": 256, "n_mels": 80, "fmax": 8000}
    mel = librosa.feature.melspectrogram(y=x, sr=22050, power=1, pad_mode="reflect", **options)
    return np.log(np.maximum(mel, 1e-5))


def vocos(x, floor):
    mel = torchaudio.transforms.MelSpectrogram(24000, 1024, hop_length=256, n_mels=100, power=1)
    return mel(torch.from_numpy(x)).clamp(min=floor).log()


@cache
def extractor(model, **options):
    return getattr(transformers, f"{model}FeatureExtractor")(**options)


def parakeet(x, n_mels):
    result = extractor("Parakeet", feature_size=n_mels)(x, sampling_rate=16000, return_tensors="pt")
    return result["input_features"][0][result["attention_mask"][0].bool()].T


def parakeet_legacy_stand_in(x):
    signal = torch.from_numpy(np.append(x[0], x[1:] - np.float32(0.97) * x[:-1]))
    window = torch.hann_window(400, periodic=False)
    power = torch.stft(signal, 512, 160, 400, window, return_complex=True).abs() ** 2
    values = (slaney_bank(16000, 512, 128) @ power + 2**-24).log()
    return (values - values.mean(1, keepdim=True)) / (values.std(1, keepdim=True) + 1e-5)


def whisper(x, n_mels):
    return extractor("Whisper", feature_size=n_mels)(x, sampling_rate=16000)["input_features"][0]


kaldi = torchaudio.compliance.kaldi


def sensevoice(x):
    values = kaldi.fbank(torch.from_numpy(x)[None] * 32768, num_mel_bins=80, window_type="hamming")
    return low_frame_rate(values.numpy())


def styletts2(x):
    mel = torchaudio.transforms.MelSpectrogram(
        n_fft=2048, win_length=1200, hop_length=300, n_mels=80
    )
    values = ((mel(torch.from_numpy(np.pad(x, 5000))) + 1e-5).log() + 4) / 4
    return values[:, : values.shape[1] // 2 * 2]


def xtts(x):
    from TTS.tts.layers.tortoise.arch_utils import TorchMelSpectrogram  # Slow to import.

    return TorchMelSpectrogram(filter_length=2048, mel_norm_file=None)(torch.from_numpy(x)[None])[0]


# TensorFlow and NeMo 2.4 need environments of their own: see benchmarks/accuracy.py.
ORACLES = {
    "vits-linear": ("coqui-tts", vits_linear),
    "vits-mel": ("coqui-tts", vits_mel),
    "hifigan": ("torch.stft", partial(hifigan, sr=22050, n_mels=80, fmax=8000)),
    "bigvgan-24k": ("torch.stft", partial(hifigan, sr=24000, n_mels=100, fmax=None)),
    "tacotron2": ("librosa", tacotron2),
    "vocos": ("torchaudio", partial(vocos, floor=1e-7)),
    "f5": ("torchaudio", partial(vocos, floor=1e-5)),
    "nemo": ("transformers", partial(parakeet, n_mels=80)),
    "parakeet": ("transformers", partial(parakeet, n_mels=128)),
    "parakeet-legacy": ("torch.stft", parakeet_legacy_stand_in),
    "whisper": ("transformers", partial(whisper, n_mels=80)),
    "whisper-128": ("transformers", partial(whisper, n_mels=128)),
    "librosa": ("librosa", lambda x: librosa.feature.melspectrogram(y=x)),
    "torchaudio": (
        "torchaudio",
        lambda x: torchaudio.transforms.MelSpectrogram()(torch.from_numpy(x)),
    ),
    "kaldi": ("torchaudio", lambda x: kaldi.fbank(torch.from_numpy(x)[None], num_mel_bins=80)),
    "lhotse": ("lhotse", lambda x: lhotse.Fbank().extract(x, 16000)),
    "kaldi-mfcc": ("torchaudio", lambda x: kaldi.mfcc(torch.from_numpy(x)[None])),
    "deepspeech": ("float64 only", lambda x: REFERENCES["deepspeech"](x.astype(np.float64))),
    "wav2vec2": (
        "transformers",
        lambda x: extractor("Wav2Vec2")(x, sampling_rate=16000)["input_values"][0],
    ),
    "w2v-bert": (
        "transformers",
        lambda x: extractor("SeamlessM4T")(x, sampling_rate=16000)["input_features"][0],
    ),
    "sensevoice": ("torchaudio", sensevoice),
    "granite": (
        "transformers",
        lambda x: extractor("GraniteSpeech")(torch.from_numpy(x)[None])["input_features"][0],
    ),
    "speecht5": (
        "transformers",
        lambda x: extractor("SpeechT5")(audio_target=x, sampling_rate=16000)["input_values"][0],
    ),
    "matcha": ("torch.stft", lambda x: (hifigan(x, 22050, 80, 8000) + 5.536622) / 2.116101),
    "styletts2": ("torchaudio", styletts2),
    "cosyvoice2": (
        "torch.stft",
        lambda x: hifigan(np.pad(x, (0, -len(x) % 960)), 24000, 80, 8000, 1920),
    ),
    "xtts": ("coqui-tts", xtts),
}

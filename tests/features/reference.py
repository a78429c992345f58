"""Each preset in float64, from its published recipe. Nothing here comes from fastio."""

import librosa
import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view


def hann(length, periodic=True):
    return scipy.signal.get_window("hann", length, fftbins=periodic)


def power_of(frames, n_fft):
    """`[bins, frames]`."""
    return np.abs(np.fft.rfft(frames, n_fft)).T ** 2


def stft_power(x, n_fft, hop, window, pad, mode):
    frames = sliding_window_view(np.pad(x, pad, mode), n_fft)[::hop]
    return power_of(frames * librosa.util.pad_center(window, size=n_fft), n_fft)


def librosa_bank(sr, n_fft, n_mels, **options):
    return librosa.filters.mel(sr=sr, n_fft=n_fft, n_mels=n_mels, dtype=np.float64, **options)


def htk_bank(sr, n_fft, n_mels):
    return librosa_bank(sr, n_fft, n_mels, htk=True, norm=None)


def kaldi_bank(n_mels, fmax):
    def mel(hz):
        return 1127 * np.log(1 + hz / 700)

    step = (mel(fmax) - mel(20)) / (n_mels + 1)
    centres = mel(20) + step * np.arange(1, n_mels + 1)
    return np.maximum(0, 1 - np.abs(mel(np.arange(257) * 16000 / 512) - centres[:, None]) / step)


def log(values, floor):
    return np.log(np.maximum(values, floor))


def magnitudes(x, pad, epsilon):
    return np.sqrt(stft_power(x, 1024, 256, hann(1024), pad, "reflect") + epsilon)


def nemo(x, n_mels, legacy=False):
    emphasised = scipy.signal.lfilter([1, -0.97], [1], x)
    mode = "reflect" if legacy else "constant"
    power = stft_power(emphasised, 512, 160, hann(400, periodic=False), 256, mode)
    values = np.log(librosa_bank(16000, 512, n_mels) @ power + 2**-24)[:, : len(x) // 160 + legacy]
    return (values - values.mean(1, keepdims=True)) / (values.std(1, ddof=1, keepdims=True) + 1e-5)


def whisper(x, n_mels):
    power = stft_power(np.pad(x, (0, 480000 - len(x))), 400, 160, hann(400), 200, "reflect")
    values = np.log10(np.maximum(librosa_bank(16000, 400, n_mels) @ power[:, :-1], 1e-10))
    return (np.maximum(values, values.max() - 8) + 4) / 4


def kaldi(x, n_mels, fmax=8000, hamming=False):
    frames = sliding_window_view(x, 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - 0.97 * np.column_stack([frames[:, 0], frames[:, :-1]])
    window = scipy.signal.windows.hamming(400) if hamming else hann(400, periodic=False) ** 0.85
    power = power_of(frames * window, 512)
    return log(kaldi_bank(n_mels, fmax) @ power, 2**-23).T


def lhotse(x):
    return kaldi(np.pad(x, (120, 400), "symmetric"), 80, 7600)[: (len(x) + 80) // 160]


def kaldi_mfcc(x):
    lifter = 1 + 11 * np.sin(np.pi * np.arange(13) / 22)
    return scipy.fft.dct(kaldi(x, 23), norm="ortho")[:, :13] * lifter


def deepspeech(x):
    spectrum = np.sqrt(stft_power(x * 32768 / 32767, 512, 320, hann(512), 0, "constant"))
    mel = kaldi_bank(40, 8000)[:, 2:] @ spectrum[2:]
    return scipy.fft.dct(log(mel, 1e-12).T)[:, :26] / 2 * np.sqrt(2 / 40)


def w2v_bert(x):
    values = kaldi(x * 32768, 80)
    values = (values - values.mean(0)) / np.sqrt(values.var(0, ddof=1) + 1e-7)
    return np.pad(values, [(0, len(values) % 2), (0, 0)]).reshape(-1, 160)


def low_frame_rate(values):
    stacks = sliding_window_view(np.pad(values, [(3, 3), (0, 0)], "edge"), (7, 80))
    return stacks[::6].reshape(-1, 560)


def granite(x):
    power = stft_power(x, 512, 160, hann(400), 256, "reflect")
    values = np.log10(np.maximum(htk_bank(16000, 512, 80) @ power, 1e-10)).T
    values = np.maximum(values, values.max() - 8) / 4 + 1
    return values[: len(values) // 2 * 2].reshape(-1, 160)


def speecht5(x):
    mel = librosa_bank(16000, 1024, 80, fmin=80, fmax=7600) @ magnitudes(x, 512, 0)
    return np.log10(np.maximum(mel, 1e-10)).T


def styletts2(x):
    power = stft_power(np.pad(x, 5000), 2048, 300, hann(1200), 1024, "reflect")
    values = (np.log(htk_bank(16000, 2048, 80) @ power + 1e-5) + 4) / 4
    return values[:, : values.shape[1] // 2 * 2]


def cosyvoice2(x):
    power = stft_power(np.pad(x, (0, -len(x) % 960)), 1920, 480, hann(1920), 720, "reflect")
    return log(librosa_bank(24000, 1920, 80, fmax=8000) @ np.sqrt(power + 1e-9), 1e-5)


def xtts(x):
    power = stft_power(x, 2048, 256, hann(1024), 1024, "reflect")
    return log(librosa_bank(22050, 2048, 80, fmax=8000, htk=True) @ power, 1e-5)


REFERENCES = {
    "vits-linear": lambda x: magnitudes(x, 384, 1e-6),
    "vits-mel": lambda x: log(librosa_bank(22050, 1024, 80) @ magnitudes(x, 384, 1e-6), 1e-5),
    "hifigan": lambda x: log(
        librosa_bank(22050, 1024, 80, fmax=8000) @ magnitudes(x, 384, 1e-9), 1e-5
    ),
    "bigvgan-24k": lambda x: log(librosa_bank(24000, 1024, 100) @ magnitudes(x, 384, 1e-9), 1e-5),
    "tacotron2": lambda x: log(
        librosa_bank(22050, 1024, 80, fmax=8000) @ magnitudes(x, 512, 0), 1e-5
    ),
    "vocos": lambda x: log(htk_bank(24000, 1024, 100) @ magnitudes(x, 512, 0), 1e-7),
    "f5": lambda x: log(htk_bank(24000, 1024, 100) @ magnitudes(x, 512, 0), 1e-5),
    "nemo": lambda x: nemo(x, 80),
    "parakeet": lambda x: nemo(x, 128),
    "parakeet-legacy": lambda x: nemo(x, 128, legacy=True),
    "whisper": lambda x: whisper(x, 80),
    "whisper-128": lambda x: whisper(x, 128),
    "librosa": lambda x: (
        librosa_bank(22050, 2048, 128) @ stft_power(x, 2048, 512, hann(2048), 1024, "constant")
    ),
    "torchaudio": lambda x: (
        htk_bank(16000, 400, 128) @ stft_power(x, 400, 200, hann(400), 200, "reflect")
    ),
    "kaldi": lambda x: kaldi(x, 80),
    "lhotse": lhotse,
    "kaldi-mfcc": kaldi_mfcc,
    "deepspeech": deepspeech,
    "wav2vec2": lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-7),
    "w2v-bert": w2v_bert,
    "sensevoice": lambda x: low_frame_rate(kaldi(x * 32768, 80, hamming=True)),
    "granite": granite,
    "speecht5": speecht5,
    "matcha": lambda x: (REFERENCES["hifigan"](x) + 5.536622) / 2.116101,
    "styletts2": styletts2,
    "cosyvoice2": cosyvoice2,
    "xtts": xtts,
}

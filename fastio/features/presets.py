"""The front ends of known models, as fields of `Features`."""

import math
from typing import Any

from fastio.errors import SettingError

Settings = dict[str, Any]

_TTS: Settings = {"n_fft": 1024, "hop_length": 256, "pad_mode": "reflect", "power": 1.0}
_TTS_MEL: Settings = {**_TTS, "n_mels": 80, "log": "ln", "log_floor": 1e-5}
_VITS_SPECTRUM: Settings = {"center": "same", "power_eps": 1e-6}
_HIFIGAN: Settings = {**_TTS_MEL, "center": "same", "power_eps": 1e-9, "fmax": 8000}
# Kaldi's own resampler has the same filter.
_SINC: Settings = {"resampler": "torchaudio"}
_F5: Settings = {
    **_TTS_MEL,
    **_SINC,
    "sample_rate": 24000,
    "n_mels": 100,
    "htk": True,
    "norm": None,
}

_ASR: Settings = {"sample_rate": 16000, "n_fft": 512, "win_length": 400, "hop_length": 160}
_NEMO: Settings = {
    **_ASR,
    "preemphasis": 0.97,
    "drop_last_frame": True,
    "window": "hann-symmetric",
    "n_mels": 80,
    "log": "ln",
    "log_add": 2.0**-24,
    "normalize": "per_feature",
}
_WHISPER: Settings = {
    "sample_rate": 16000,
    "fixed_length": 480_000,
    "n_fft": 400,
    "hop_length": 160,
    "pad_mode": "reflect",
    "drop_last_frame": True,
    "n_mels": 80,
    "log": "log10",
    "top_db": 80.0,
    "mean": -4.0,
    "std": 4.0,
}
_HTK_FROM_20_HZ: Settings = {"fmin": 20, "htk": True, "norm": None, "log": "ln", "time_major": True}
_KALDI: Settings = {
    **_ASR,
    **_HTK_FROM_20_HZ,
    "preemphasis": 0.97,
    "preemphasis_scope": "frame",
    "center": "kaldi-snip",
    "remove_dc": True,
    "window": "povey",
    "n_mels": 80,
    "filterbank": "kaldi",
    "log_floor": 2.0**-23,
}
_TORCHAUDIO: Settings = {"pad_mode": "reflect", "n_mels": 80, "htk": True, "norm": None}

PRESETS: dict[str, Settings] = {
    "vits-linear": {**_TTS, **_VITS_SPECTRUM},
    "vits-mel": {**_TTS_MEL, **_VITS_SPECTRUM},
    "hifigan": _HIFIGAN,
    "bigvgan-24k": {**_HIFIGAN, "sample_rate": 24000, "n_mels": 100, "fmax": None},
    "tacotron2": {**_TTS_MEL, "fft_dtype": "float64", "fmax": 8000},
    "vocos": {**_F5, "log_floor": 1e-7},
    "f5": _F5,
    "nemo": _NEMO,
    "parakeet": {**_NEMO, "n_mels": 128},
    "parakeet-legacy": {**_NEMO, "n_mels": 128, "pad_mode": "reflect", "drop_last_frame": False},
    "whisper": _WHISPER,
    "whisper-128": {**_WHISPER, "n_mels": 128},
    "librosa": {"hop_length": 512, "n_mels": 128},
    "torchaudio": {
        **_SINC,
        "sample_rate": 16000,
        "n_fft": 400,
        "hop_length": 200,
        "pad_mode": "reflect",
        "n_mels": 128,
        "htk": True,
        "norm": None,
    },
    "kaldi": {**_KALDI, **_SINC},
    "lhotse": {
        **_KALDI,
        **_SINC,
        "center": "kaldi",
        "pad_mode": "symmetric",
        "fmax": -400,
        "pad_value": math.log(1e-10),
    },
    "kaldi-mfcc": {**_KALDI, **_SINC, "n_mels": 23, "n_mfcc": 13, "cepstral_lifter": 22.0},
    "deepspeech": {
        **_HTK_FROM_20_HZ,
        "sample_rate": 16000,
        "scale": 32768 / 32767,
        "n_fft": 512,
        "hop_length": 320,
        "center": False,
        "fft_dtype": "float64",
        "power": 1.0,
        "n_mels": 40,
        "filterbank": "tensorflow",
        "log_floor": 1e-12,
        "n_mfcc": 26,
        "dct_norm": "tensorflow",
    },
    "wav2vec2": {"sample_rate": 16000, "standardize_eps": 1e-7, "n_fft": None},
    "w2v-bert": {
        **_KALDI,
        "scale": 32768,
        "fft_dtype": "float64",
        "normalize": "per_feature",
        "normalize_eps": 1e-7,
        "normalize_eps_on": "variance",
        "stack_frames": 2,
        "stack_edges": "zero",
    },
    "sensevoice": {
        **_KALDI,
        **_SINC,
        "needs_statistics": True,
        "scale": 32768,
        "window": "hamming-symmetric",
        "stack_frames": 7,
        "stack_stride": 6,
        "stack_edges": "repeat",
    },
    "granite": {
        **_ASR,
        **_TORCHAUDIO,
        "log": "log10",
        "top_db": 80.0,
        "stack_frames": 2,
        "mean": -4.0,
        "std": 4.0,
        "time_major": True,
    },
    "speecht5": {
        **_TTS,
        "sample_rate": 16000,
        "fft_dtype": "float64",
        "n_mels": 80,
        "fmin": 80,
        "fmax": 7600,
        "log": "log10",
        "time_major": True,
    },
    "matcha": {**_HIFIGAN, "mean": -5.536622, "std": 2.116101, "pad_to_multiple": 4},
    "styletts2": {
        **_TORCHAUDIO,
        "sample_rate": 24000,
        "zero_pad": 5000,
        "win_length": 1200,
        "hop_length": 300,
        "frame_multiple": 2,
        "filterbank_rate": 16000,
        "log": "ln",
        "log_add": 1e-5,
        "mean": -4.0,
        "std": 4.0,
    },
    "cosyvoice2": {
        **_HIFIGAN,
        **_SINC,
        "sample_rate": 24000,
        "zero_pad_multiple": 960,
        "n_fft": 1920,
        "hop_length": 480,
    },
    "xtts": {
        **_TORCHAUDIO,
        **_SINC,
        "needs_statistics": True,
        "win_length": 1024,
        "hop_length": 256,
        "fmax": 8000,
        "norm": "slaney",
        "log": "ln",
        "log_floor": 1e-5,
    },
}


def preset_settings(name: str) -> Settings:
    if name not in PRESETS:
        raise SettingError(f"there is no preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]

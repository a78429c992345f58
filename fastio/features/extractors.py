"""Reads the feature extractors of transformers as fields of `Features`, without importing it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastio.errors import SettingError
from fastio.features.importing import class_names, require
from fastio.features.presets import Settings, preset_settings

_KALDI_WINDOWS = {
    "hamming": "hamming-symmetric",
    "hanning": "hann-symmetric",
    "povey": "povey",
    "rectangular": "boxcar",
}


def transformers_settings(source: Any) -> Settings:
    """`source` is an extractor, or a processor that holds one."""
    extractor = getattr(source, "feature_extractor", getattr(source, "audio_processor", source))
    names = [name.removesuffix("FeatureExtractor") for name in class_names(extractor)]
    read = next((_READERS[name] for name in names if name in _READERS), None)
    if read is None:
        reason = next((_REASONS[name] for name in names if name in _REASONS), _UNKNOWN)
        raise SettingError(
            f"from_transformers cannot take a {type(extractor).__name__}: {reason}. Load the "
            "waveform with SpeechDataset(sample_rate=...), and call the extractor on that"
        )
    require(extractor, dither=(0,), padding_side=("right",))
    settings = {**read(extractor), "sample_rate": extractor.sampling_rate}
    if "VoxtralProcessor" in class_names(source):  # It takes any number of Whisper's lengths.
        settings["zero_pad_multiple"] = settings.pop("fixed_length")
    return settings


def _whisper_frames(extractor: Any) -> Settings:
    require(extractor, padding_value=(0,))
    return {
        **preset_settings("whisper"),
        "fixed_length": None,
        "n_fft": extractor.n_fft,
        "hop_length": extractor.hop_length,
        "n_mels": extractor.feature_size,
        "fmax": None if extractor.sampling_rate == 16000 else 8000,
    }


def _whisper(extractor: Any) -> Settings:
    return {**_whisper_frames(extractor), "fixed_length": extractor.n_samples}


def _qwen3_asr(extractor: Any) -> Settings:
    """As its processor calls it, without padding to 30 s."""
    return {
        **_whisper_frames(extractor),
        "min_length": extractor.min_length or None,
        "pad_to_multiple": 2 * extractor.n_window or 1,
    }


def _voxtral_realtime(extractor: Any) -> Settings:
    if (highest := extractor.global_log_mel_max) is None:
        return _whisper_frames(extractor)
    floor = max(10.0 ** (highest - 8), 1e-10)
    return {**_whisper_frames(extractor), "top_db": None, "log_floor": floor}


def _clvp(extractor: Any) -> Settings:
    require(extractor, padding_value=(0,))
    return {
        **preset_settings("xtts"),
        "resampler": "soxr",
        "needs_statistics": False,
        "fixed_length": extractor.default_audio_length * extractor.sampling_rate,
        "n_fft": extractor.n_fft,
        "win_length": None,
        "hop_length": extractor.hop_length,
        "fft_dtype": "float64",
        "n_mels": extractor.feature_size,
        "std": _statistic(extractor.mel_norms, 1.0),
    }


def _frames(extractor: Any) -> Settings:
    return {
        "n_fft": extractor.n_fft,
        "win_length": extractor.win_length,
        "hop_length": extractor.hop_length,
        "n_mels": extractor.feature_size,
        "time_major": True,
    }


def _parakeet(extractor: Any) -> Settings:
    require(extractor, mel_filters_dtype=("float32",))
    preemphasis = extractor.preemphasis or 0
    return {**preset_settings("nemo"), **_frames(extractor), "preemphasis": preemphasis}


def _nemotron(extractor: Any) -> Settings:
    return {**_parakeet(extractor), "normalize": None}


def _kaldi(extractor: Any, n_mels: int, window_ms: float = 25, hop_ms: float = 10) -> Settings:
    """`torchaudio.compliance.kaldi.fbank`."""
    window, hop = (int(extractor.sampling_rate * ms * 0.001) for ms in (window_ms, hop_ms))
    return {
        **preset_settings("kaldi"),
        "resampler": "soxr",
        "n_fft": 1 << (window - 1).bit_length(),
        "win_length": window,
        "hop_length": hop,
        "n_mels": n_mels,
        "pad_value": extractor.padding_value,
    }


def _ast(extractor: Any) -> Settings:
    mean, std = (extractor.mean, 2 * extractor.std) if extractor.do_normalize else (0.0, 1.0)
    return {
        **_kaldi(extractor, extractor.num_mel_bins),
        "window": "hann-symmetric",
        "mean": mean,
        "std": std,
        "pad_value": -mean / std,
        "pad_to_multiple": extractor.max_length,
    }


def _fun_asr_nano(extractor: Any) -> Settings:
    require(extractor, window=tuple(_KALDI_WINDOWS))
    return {
        **_kaldi(extractor, extractor.feature_size, extractor.frame_length, extractor.frame_shift),
        "window": _KALDI_WINDOWS[extractor.window],
        "stack_frames": extractor.num_frames_lfr,
        "stack_stride": extractor.stride_lfr,
        "stack_edges": "repeat",
    }


def _speech_to_text(extractor: Any) -> Settings:
    if extractor.do_ceptral_normalize and (extractor.normalize_means or extractor.normalize_vars):
        raise SettingError(
            f"from_transformers cannot take this {type(extractor).__name__}: it normalises each "
            "bin with ddof 0, and Features with ddof 1. Take one with do_ceptral_normalize=False, "
            "and normalise the batch"
        )
    return {**_kaldi(extractor, extractor.num_mel_bins), "scale": 32768}


def _w2v_bert(extractor: Any) -> Settings:
    require(extractor, sampling_rate=(16000,), stride=(2,))
    return {
        **preset_settings("w2v-bert"),
        "n_mels": extractor.num_mel_bins,
        "pad_value": extractor.padding_value,
    }


def _neucodec(extractor: Any) -> Settings:
    """It adds from 1 to 320 zeros, which gives a pair of frames for each whole 320 samples."""
    require(extractor, hop_length=(320,))
    return {**_w2v_bert(extractor), "center": (0, 240), "frame_multiple": 2}


def _xcodec2(extractor: Any) -> Settings:
    """NeuCodec's, with 160 more zeros on each side."""
    return {**_neucodec(extractor), "center": (160, 400)}


def _lasr(extractor: Any) -> Settings:
    require(extractor, sampling_rate=(16000,))
    return {
        **_kaldi(extractor, extractor.feature_size),
        **_frames(extractor),
        "preemphasis": 0.0,
        "remove_dc": False,
        "window": "hann-symmetric",
        "fft_dtype": "float64",
        "fmin": 125,
        "fmax": 7500,
        "log_floor": 1e-5,
    }


def _phi4(extractor: Any) -> Settings:
    require(extractor, sampling_rate=(16000,))
    # It keeps its filters, but not the frequencies that they were made from.
    usual = type(extractor)(feature_size=extractor.feature_size, n_fft=extractor.n_fft)
    if not np.allclose(extractor.mel_filters, usual.mel_filters):
        raise SettingError(
            f"this {type(extractor).__name__} does not record its mel_min_frequency and "
            "mel_max_frequency; pass one with the defaults, and give them as fmin= and fmax="
        )
    return {
        **_kaldi(extractor, extractor.feature_size),
        **_frames(extractor),
        "scale": 32768,
        "preemphasis": extractor.preemphasis,
        "remove_dc": False,
        "window": "hamming-symmetric",
        "fft_dtype": "float64",
        "fmin": 0,
        "fmax": 7690,
        "log_floor": 1.0,
    }


def _gemma(extractor: Any, left_pad: int) -> Settings:
    """It cuts frames one sample longer than the window, and its pre-emphasis drops one end."""
    require(extractor, padding_value=(0,))
    preemphasis = max(extractor.preemphasis, 0.0)
    drops_first = preemphasis > 0 and not extractor.preemphasis_htk_flavor
    return {
        "scale": extractor.input_scale_factor,
        "preemphasis": preemphasis,
        "preemphasis_scope": "signal" if drops_first else "frame",
        "n_fft": extractor.fft_length,
        "win_length": extractor.frame_length,
        "hop_length": extractor.hop_length,
        "center": (left_pad - 1, 0) if drops_first else (left_pad, -1),
        "power": 1.0,
        "n_mels": extractor.feature_size,
        "fmin": extractor.min_frequency,
        "fmax": extractor.max_frequency,
        "htk": True,
        "norm": None,
        "log": "ln",
        "mean": _statistic(extractor.per_bin_mean, 0.0),
        "std": _statistic(extractor.per_bin_stddev, 1.0),
        "time_major": True,
    }


def _gemma3n(extractor: Any) -> Settings:
    floor = float(extractor.mel_floor)
    return {**_gemma(extractor, 0), "zero_pad_multiple": 128, "log_floor": floor}


def _gemma4(extractor: Any) -> Settings:
    return {**_gemma(extractor, extractor.frame_length // 2), "log_add": float(extractor.mel_floor)}


def _granite(extractor: Any) -> Settings:
    return {**preset_settings("granite"), **extractor.melspec_kwargs}


def _speecht5(extractor: Any) -> Settings:
    """Its log-mel, which is what it makes of `audio_target`."""
    require(extractor, win_function=("hann_window", "hann"))
    return {
        **preset_settings("speecht5"),
        "n_fft": extractor.n_fft,
        "hop_length": extractor.sample_stride,
        **_short_window(extractor),
        "n_mels": extractor.num_mel_bins,
        "fmin": extractor.fmin,
        "fmax": extractor.fmax,
        "log_floor": extractor.mel_floor,
        "pad_value": extractor.padding_value,
    }


def _short_window(extractor: Any) -> Settings:
    """transformers pads by half the window, where torch pads by half the transform."""
    if (length := extractor.sample_size) == extractor.n_fft:
        return {}
    return {"win_length": length, "center": (length // 2, length // 2)}


def _univnet(extractor: Any) -> Settings:
    require(
        extractor,
        center=(False,),
        win_function=("hann_window", "hann"),
        win_length=(extractor.n_fft,),
    )
    low, high = extractor.normalize_min, extractor.normalize_max
    middle, half = ((low + high) / 2, (high - low) / 2) if extractor.do_normalize else (0.0, 1.0)
    return {
        **preset_settings("hifigan"),
        "n_fft": extractor.n_fft,
        "hop_length": extractor.hop_length,
        "fft_dtype": "float64",
        "power_eps": extractor.mel_floor,
        "n_mels": extractor.num_mel_bins,
        "fmin": extractor.fmin,
        "fmax": extractor.fmax,
        "log_floor": extractor.compression_clip_val,
        "mean": middle - math.log(extractor.compression_factor),
        "std": half,
        "time_major": True,
    }


def _wav2vec2(extractor: Any, epsilon: float = 1e-7) -> Settings:
    return {
        **preset_settings("wav2vec2"),
        "standardize_eps": epsilon if extractor.do_normalize else None,
        "pad_value": extractor.padding_value,
    }


def _statistic(values: Any, default: float) -> Any:
    return default if values is None else np.ravel(values).tolist()


# By the name of the class, without "FeatureExtractor".
_READERS: dict[str, Callable[[Any], Settings]] = {
    "AST": _ast,
    "Clvp": _clvp,
    "CohereAsr": _parakeet,
    "Dots3Note": _whisper,
    "FunAsrNano": _fun_asr_nano,
    "Gemma3nAudio": _gemma3n,
    "Gemma4Audio": _gemma4,
    "GraniteSpeech": _granite,
    "Lasr": _lasr,
    "MossTranscribeDiarize": _whisper,
    "NemotronAsrStreaming": _nemotron,
    "NeuCodec": _neucodec,
    "OmniASR": lambda extractor: _wav2vec2(extractor, 1e-5),
    "Parakeet": _parakeet,
    "Phi4Multimodal": _phi4,
    "Qwen3ASR": _qwen3_asr,
    "SeamlessM4T": _w2v_bert,
    "Speech2Text": _speech_to_text,
    "SpeechT5": _speecht5,
    "UnivNet": _univnet,
    "VoxtralRealtime": _voxtral_realtime,
    "Wav2Vec2": _wav2vec2,
    "Whisper": _whisper,
    "Xcodec2": _xcodec2,
}
_UNKNOWN = "fastio does not know what it computes"
_WAVEFORMS = {"Dac", "Dia", "Encodec", "Gemma4UnifiedAudio", "KyutaiSpeechToText", "MuseSpark"}
_WAVEFORMS |= {"PeAudio", "PocketTTS", "VibeVoiceAcousticTokenizer", "WavTokenizer"}
_REASONS = {
    "Clap": "it repeats short clips and takes random parts of long ones",
    "GraniteSpeech5": "it appends deltas to its log-mel",
    "Inkling": "it puts a floor under each bin of the spectrum, before the mel filters",
    "LiquidCodec": "it gives the spectrum's phase too",
    "MusicgenMelody": "it gives a chromagram",
    "Pop2Piano": "it tracks the beat, and cuts the clip at bars",
    **dict.fromkeys(_WAVEFORMS, "it computes no spectrum, and only prepares the waveform"),
}

"""`Features.from_transformers` beside every audio extractor that transformers has."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import torch
import transformers

from fastio import Features
from fastio.errors import SettingError

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filter")

NOT_AUDIO = {"auto", "markuplm", "weathernext2"}
# The reason that each gives. Pop2Piano and MusicGen Melody are made without their libraries.
REFUSED = {
    "Clap": "random parts",
    "CohereAsr": "dither=1e-05",
    "GraniteSpeech5": "deltas",
    "Inkling": "floor under each bin",
    "LiquidCodec": "phase",
    "MusicgenMelody": "chromagram",
    "Pop2Piano": "beat",
    "Speech2Text": "ddof 0",
    "Dac": "no spectrum",
    "Dia": "no spectrum",
    "Encodec": "no spectrum",
    "Gemma4UnifiedAudio": "no spectrum",
    "KyutaiSpeechToText": "no spectrum",
    "MuseSpark": "no spectrum",
    "PeAudio": "no spectrum",
    "PocketTTS": "no spectrum",
    "VibeVoiceAcousticTokenizer": "no spectrum",
    "WavTokenizer": "no spectrum",
}
BINS = np.linspace(1, 3, 40).tolist()
GEMMA = {"feature_size": 40, "per_bin_mean": BINS, "per_bin_stddev": BINS, "preemphasis": 0.9}
VARIANTS = [
    ("AST", {"do_normalize": False, "num_mel_bins": 40, "sampling_rate": 22050}),
    ("Clvp", {"feature_size": 40, "mel_norms": BINS, "n_fft": 2048}),
    ("CohereAsr", {"dither": 0.0}),
    ("FunAsrNano", {"window": "hanning", "frame_length": 40, "num_frames_lfr": 4, "stride_lfr": 3}),
    ("Gemma3nAudio", {**GEMMA, "input_scale_factor": 8.0, "fft_overdrive": False}),
    ("Gemma3nAudio", {"preemphasis_htk_flavor": False}),
    ("Gemma4Audio", GEMMA),
    ("Gemma4Audio", {**GEMMA, "preemphasis_htk_flavor": False, "fft_overdrive": True}),
    ("GraniteSpeech", {"n_mels": 40, "hop_length": 100}),
    ("Lasr", {"feature_size": 40, "win_length": 320, "hop_length": 80}),
    ("Parakeet", {"feature_size": 64, "hop_length": 80}),
    ("Phi4Multimodal", {"feature_size": 40, "preemphasis": 0.9, "win_length": 320}),
    ("Qwen3ASR", {"min_length": 0, "n_window": 4, "feature_size": 40}),
    ("Speech2Text", {"do_ceptral_normalize": False}),
    ("SpeechT5", {"win_length": 25, "hop_length": 10, "num_mel_bins": 40}),
    ("UnivNet", {"do_normalize": True, "compression_factor": 3.0, "fmax": 8000}),
    ("VoxtralRealtime", {"global_log_mel_max": None}),
    ("Wav2Vec2", {"do_normalize": False}),
    ("Whisper", {"feature_size": 128, "chunk_length": 5, "sampling_rate": 22050}),
]


def installed_extractors():
    for path in sorted(Path(transformers.__file__).parent.glob("models/*/feature_extraction_*.py")):
        if path.parent.name not in NOT_AUDIO:
            module = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
            for name in module.__all__:
                yield name.removesuffix("FeatureExtractor"), getattr(module, name)


EXTRACTORS = dict(installed_extractors())


def clips():
    """Lengths on both sides of the multiples of 128, 160 and 320 that extractors pad to."""
    random = np.random.default_rng(0)
    for length in (2049, 5119, 5120, 5121, 5632, 7999, 8512, 20479, 20640):
        clip = scipy.signal.lfilter([0.02], [1, -0.9], random.normal(size=length))
        clip[length // 3 : length // 2] = 0
        yield clip.astype(np.float32)


def own_features(name, extractor, clip):
    """For one clip, without the frames that the extractor marks as padding."""
    options = {"sampling_rate": extractor.sampling_rate, "return_tensors": "pt"}
    if name == "SpeechT5":
        return extractor(audio_target=clip, **options)["input_values"][0]
    if name == "GraniteSpeech":
        return extractor(clip)["input_features"][0]
    if name == "Qwen3ASR":
        result = extractor(clip, padding=True, return_attention_mask=True, **options)
        return result["input_features"][0, :, result["attention_mask"][0] > 0]
    result = extractor([clip], **options)
    values = result[extractor.model_input_names[0]][0].squeeze(0)
    if name in ("Parakeet", "CohereAsr", "NemotronAsrStreaming"):
        return values[result["attention_mask"][0]]
    if name in ("Gemma3nAudio", "Gemma4Audio"):
        return values[result["input_features_mask"][0]]
    return values


@pytest.mark.parametrize(
    ("name", "options"), [(name, {}) for name in EXTRACTORS if name not in REFUSED] + VARIANTS
)
def test_features_are_the_extractors_own(name, options):
    extractor = EXTRACTORS[name](**options)
    features = Features.from_transformers(extractor)
    assert Features(**json.loads(json.dumps(features.changed_fields()))) == features
    for clip in clips():
        actual, expected = features(clip), own_features(name, extractor, clip).float()
        if name == "AST":  # A batch has this padding.
            missing = -len(actual) % features.pad_to_multiple
            actual = torch.nn.functional.pad(actual, (0, 0, 0, missing), value=features.pad_value)
        if name == "Dots3Note":  # It leaves out most of the frames of the padding.
            actual = actual[:, : expected.shape[1]]
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
        assert (actual - expected).abs().mean() < 3e-5


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_say_why(name):
    kind = EXTRACTORS[name]
    extractor = object.__new__(kind) if name in ("Pop2Piano", "MusicgenMelody") else kind()
    with pytest.raises(SettingError, match=f"{name}FeatureExtractor.*{REFUSED[name]}"):
        Features.from_transformers(extractor)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("Whisper", {"dither": 0.1}, "dither"),
        ("Whisper", {"padding_side": "left"}, "padding_side"),
        ("Phi4Multimodal", {"mel_max_frequency": 7000}, "fmax="),
        ("NemotronAsrStreaming", {"mel_filters_dtype": "bfloat16"}, "mel_filters_dtype"),
        ("UnivNet", {"center": True}, "center"),
        ("NeuCodec", {"hop_length": 480}, "hop_length"),
    ],
)
def test_settings_that_would_be_misread_are_refused(name, options, cause):
    with pytest.raises(SettingError, match=cause):
        Features.from_transformers(EXTRACTORS[name](**options))


def test_an_unknown_object_is_refused():
    with pytest.raises(SettingError, match="str: fastio does not know"):
        Features.from_transformers("openai/whisper-tiny")

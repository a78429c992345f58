"""From a Coqui config and its samples to a dataset and its batches."""

import copy
import logging
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fastio._util.system import import_optional
from fastio.corpus import Corpus
from fastio.dataset import SpeechDataset
from fastio.errors import CorpusError, FastioWarning, SettingError
from fastio.features import Features
from fastio.integrations._options import Options, SplitOptions
from fastio.text import Characters, Phonemes

_logger = logging.getLogger("fastio")

Samples = Sequence[Mapping[str, Any]]


def coqui_module(name: str) -> Any:
    return import_optional(name, package="coqui-tts", purpose="the Coqui integration")


def read_config_file(path: str | os.PathLike[str]) -> Any:
    load = coqui_module("TTS.config").load_config
    try:
        config = load(os.path.expanduser(path))
    except (OSError, ImportError, AssertionError, TypeError, ValueError) as error:
        raise SettingError(f"Coqui cannot read {path}: {error}") from error
    require_tts_config(config, str(path))
    return config


def require_tts_config(config: Any, name: str) -> None:
    if not isinstance(config, coqui_module("TTS.tts.configs.shared_configs").BaseTTSConfig):
        raise SettingError(
            f"{name} is a {type(config).__name__}, not the config of a text-to-speech model. For "
            "a vocoder, use Loader(SpeechDataset(folder, features=..., segment_samples=...))"
        )


def samples_of(config: Any) -> tuple[Samples, Samples]:
    """Those for training, and those for evaluation."""
    load = coqui_module("TTS.tts.datasets").load_tts_samples
    try:
        split: tuple[Samples, Samples] = load(
            copy.deepcopy(config),  # It would renumber the speakers of a model that exists already.
            eval_split=config.run_eval,
            eval_split_max_size=config.eval_split_max_size,
            eval_split_size=config.eval_split_size,
        )
    except (OSError, AssertionError, LookupError, ValueError) as error:
        raise CorpusError(f"Coqui cannot read the config's datasets: {error}") from error
    return split


def corpus_of(config: Any, samples: Samples, reading: Options) -> Corpus:
    """Its column `sample` gives each row's place in `samples`."""
    records = [
        {
            "path": each["audio_file"],
            "text": each["text"],
            "language": each["language"],
            "speaker": each["speaker_name"],
            "sample": n,
        }
        for n, each in enumerate(samples)
        if config.min_text_len <= len(each["text"]) <= config.max_text_len
    ]
    if len(records) < len(samples):
        dropped = len(samples) - len(records)
        _logger.warning("min_text_len and max_text_len remove %d of %d rows", dropped, len(samples))
    if not records:
        raise SettingError(
            f"none of {len(samples)} samples is within min_text_len and max_text_len"
        )
    return Corpus.from_records(records, **reading)


def vits_features(config: Any) -> dict[str, Features]:
    audio = config.audio
    shared = {"sample_rate": audio.sample_rate, "n_fft": audio.fft_size}
    shared |= {"win_length": audio.win_length, "hop_length": audio.hop_length}
    bands = {"n_mels": audio.num_mels, "fmin": audio.mel_fmin, "fmax": audio.mel_fmax}
    return {
        "spec": Features.preset("vits-linear", **shared),
        "mel": Features.preset("vits-mel", **shared, **bands),
    }


def duration_bounds(config: Any) -> Options:
    samples = {"min_duration": config.min_audio_len, "max_duration": config.max_audio_len}
    return {name: n / config.audio.sample_rate for name, n in samples.items() if n < math.inf}


def make_dataset(model: Any, config: Any, samples: Samples, given: SplitOptions) -> SpeechDataset:
    corpus = corpus_of(config, samples, given.corpus)
    chosen = duration_bounds(config)
    if config.max_text_len < math.inf:
        chosen["max_tokens"] = config.max_text_len  # Coqui bounds characters and tokens with it.
    if "tokenizer" not in given.dataset:
        chosen["tokenizer"] = _tokenizer(model, samples)
    features = vits_features(model.config)
    return SpeechDataset(corpus, features=features, audio=True, **chosen | given.dataset)


def _tokenizer(model: Any, samples: Samples) -> Any:
    """fastio's equal of the model's tokenizer, or else that one itself."""
    one_of_each_language = {sample["language"]: sample["text"] for sample in samples}
    try:
        kind = Phonemes if model.config.use_phonemes else Characters
        tokenizer = kind.from_coqui(model.config)
        for language, text in one_of_each_language.items():
            if tokenizer(text, language=language) != model.tokenizer.text_to_ids(text, language):
                raise SettingError(f"the model's tokenizer does not follow its config on {text!r}")
    except SettingError as error:
        if model.config.use_phonemes and model.config.phonemizer == "multi_phonemizer":
            raise
        message = f"using the model's own, slower tokenizer: {error}"
        warnings.warn(message, FastioWarning, stacklevel=1)
        return _ModelTokenizer(model.tokenizer, model.tokenizer.characters.pad_id)
    return tokenizer


@dataclass(frozen=True)
class _ModelTokenizer:
    tokenizer: Any
    pad_id: int

    def __call__(self, text: str) -> Any:
        return self.tokenizer.text_to_ids(text)


def sampler_weights(config: Any, samples: Samples) -> Any:
    """The sum of the weights that the config's samplers ask for, or None."""
    terms = []
    if config.use_weighted_sampler:
        balance = coqui_module("TTS.tts.models.vits").get_attribute_balancer_weights
        for name, alpha in config.weighted_sampler_attrs.items():
            multipliers = (config.weighted_sampler_multipliers or {}).get(name)
            terms.append(alpha * balance(items=samples, attr_name=name, multi_dict=multipliers)[0])
    for kind in ("speaker", "language", "length"):
        if getattr(config, f"use_{kind}_weighted_sampler"):
            if kind == "length":
                sizes = coqui_module("TTS.tts.datasets.dataset").get_audio_size
                samples = [{**each, "audio_length": sizes(each["audio_file"])} for each in samples]
            base = coqui_module("TTS.tts.models.base_tts")
            balance = getattr(base, f"get_{kind}_balancer_weights")
            terms.append(getattr(config, f"{kind}_weighted_sampler_alpha") * balance(samples))
    return sum(map(np.asarray, terms)) if terms else None


@dataclass(frozen=True)
class VitsBatch:
    """A speech batch under the keys of `VitsDataset.collate_fn`, with the spectrograms."""

    samples: Samples

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        samples = [self.samples[row] for row in batch["index"].tolist()]
        return {
            **{key: batch[key] for key in ("tokens", "spec", "spec_lens", "mel", "mel_lens")},
            "token_lens": batch["tokens_lens"],
            "token_rel_lens": _relative(batch["tokens_lens"]),
            "waveform": torch.from_numpy(batch["audio"].numpy()[:, None]),
            "waveform_lens": batch["audio_lens"],
            "waveform_rel_lens": _relative(batch["audio_lens"]),
            "speaker_names": [sample["speaker_name"] for sample in samples],
            "language_names": [sample["language"] for sample in samples],
            "audio_files": [os.path.basename(sample["audio_file"]) for sample in samples],
            "raw_text": [sample["text"] for sample in samples],
            "audio_unique_names": [sample["audio_unique_name"] for sample in samples],
        }


def _relative(lengths: torch.Tensor) -> torch.Tensor:
    values = lengths.numpy().astype(np.float32)
    return torch.from_numpy(values / values.max())

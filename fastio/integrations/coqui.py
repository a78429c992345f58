"""fastio under Coqui's Trainer, for VITS."""

import logging
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from fastio._system import import_optional
from fastio.corpus import Corpus
from fastio.errors import FastioWarning, SettingError
from fastio.features import Features
from fastio.integrations._options import has_budget, split_options
from fastio.loading import Loader, SpeechDataset
from fastio.text import Characters, Phonemes

__all__ = ["attach"]

_logger = logging.getLogger("fastio")

Samples = Sequence[Mapping[str, Any]]


def attach(model: Any, config: Any, **options: Any) -> None:
    """Makes Coqui's Trainer load with fastio, and the model use fastio's spectrograms.

    Args:
        model: A `Vits`.
        config: Its `VitsConfig`, or the path of a `config.json`. If the Trainer is given no
            samples, they are read from its `datasets`.
        options: For `SpeechDataset` and `Loader`, over those that follow from the config. A budget
            such as `max_batch_seconds` replaces `batch_size` and `eval_batch_size`.

    Example:
        >>> model = Vits(config)
        >>> fastio.integrations.coqui.attach(model, config)
        >>> Trainer(TrainerArgs(), config, model=model).fit()
    """
    if not any(kind.__name__ == "Vits" for kind in type(model).__mro__):
        raise SettingError(f"only Coqui's Vits is supported, got {type(model).__name__}")
    if isinstance(config, str | os.PathLike):
        config = _coqui("TTS.config").load_config(os.fspath(config))
    if model.args.encoder_sample_rate:
        raise SettingError("encoder_sample_rate is not supported: a dataset has one sample rate")
    if config.start_by_longest:
        raise SettingError(
            "start_by_longest cannot be honoured, as batches are shuffled; turn it off, and bound "
            "the memory of a step with max_batch_seconds"
        )
    split_options(options, is_training=True)  # Refuses a wrong name now rather than in `fit`.
    model.get_data_loader = partial(_make_loader, model, config, options)
    model.format_batch_on_device = partial(_keep_spectrograms, type(model), model)
    model.on_train_epoch_start = _EpochStart(getattr(model, "on_train_epoch_start", None))


def _coqui(module: str) -> Any:
    return import_optional(module, package="coqui-tts", purpose="the Coqui integration")


def _make_loader(
    model: Any,
    attached_config: Any,
    options: Mapping[str, Any],
    config: Any = None,
    *,
    is_eval: bool = False,
    samples: Samples | None = None,
    **_: Any,  # The Trainer's other keywords differ between releases.
) -> Loader:
    # The Trainer's own config has any changes from the command line or a continued run.
    config = attached_config if config is None else config
    for_dataset, for_loader = split_options(options, is_training=not is_eval)
    samples = _samples_of(config, is_eval) if samples is None else samples
    dataset = _make_dataset(model, config, samples, for_dataset)
    kept = [samples[row] for row in dataset.corpus.extra_values("sample", range(len(dataset)))]

    chosen: dict[str, Any] = {"seed": config.training_seed, "pin_memory": torch.cuda.is_available()}
    if not has_budget(for_loader):
        chosen["batch_size"] = config.eval_batch_size if is_eval else config.batch_size
    if workers := config.num_eval_loader_workers if is_eval else config.num_loader_workers:
        chosen["num_workers"] = workers
    chosen["bucket"] = True  # Coqui sorts by length, also where it does not shuffle.
    if not is_eval:
        chosen |= {"shuffle": True, "drop_last": config.drop_last}
        if not for_loader.keys() & {"weights", "balance"}:
            chosen["weights"] = _weights(config, kept)
        if "shuffle" not in for_loader:
            _logger.warning(
                "fastio draws new batches of similar lengths in every epoch, in place of Coqui's "
                "shuffle and batch_group_size; pass shuffle=False for the same batches every time"
            )
    return Loader(dataset, transform=_VitsBatch(kept), **chosen | for_loader)


def _samples_of(config: Any, is_eval: bool) -> Samples:
    split: tuple[Samples, Samples] = _coqui("TTS.tts.datasets").load_tts_samples(
        config,
        eval_split=config.run_eval,
        eval_split_max_size=config.eval_split_max_size,
        eval_split_size=config.eval_split_size,
    )
    return split[is_eval]


def _make_dataset(
    model: Any, config: Any, samples: Samples, options: Mapping[str, Any]
) -> SpeechDataset:
    records = [
        {
            "path": each["audio_file"],
            "text": each["text"],
            "language": each["language"],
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

    audio = model.config.audio
    shared = {"sample_rate": audio.sample_rate, "n_fft": audio.fft_size}
    shared |= {"win_length": audio.win_length, "hop_length": audio.hop_length}
    bands = {"n_mels": audio.num_mels, "fmin": audio.mel_fmin, "fmax": audio.mel_fmax}
    features = {
        "spec": Features.preset("vits-linear", **shared),
        "mel": Features.preset("vits-mel", **shared, **bands),
    }
    bounds = {
        "min_duration": config.min_audio_len / audio.sample_rate,
        "max_duration": config.max_audio_len / audio.sample_rate,
        "max_tokens": config.max_text_len,  # Coqui bounds both characters and tokens with it.
    }
    chosen: dict[str, Any] = {name: bound for name, bound in bounds.items() if bound < math.inf}
    if "tokenizer" not in options:
        chosen["tokenizer"] = _tokenizer(model, records)
    corpus = Corpus.from_records(records)
    return SpeechDataset(corpus, features=features, audio=True, **{**chosen, **options})


def _tokenizer(model: Any, records: Samples) -> Any:
    """fastio's equal of the model's tokenizer, or else that one itself."""
    one_of_each_language = {record["language"]: record["text"] for record in records}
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


def _weights(config: Any, samples: Samples) -> Any:
    """The sum of the weights that the config's samplers ask for, or None."""
    terms = []
    if config.use_weighted_sampler:
        balance = _coqui("TTS.tts.models.vits").get_attribute_balancer_weights
        for name, alpha in config.weighted_sampler_attrs.items():
            multipliers = (config.weighted_sampler_multipliers or {}).get(name)
            terms.append(alpha * balance(items=samples, attr_name=name, multi_dict=multipliers)[0])
    for kind in ("speaker", "language", "length"):
        if getattr(config, f"use_{kind}_weighted_sampler"):
            if kind == "length":
                sizes = _coqui("TTS.tts.datasets.dataset").get_audio_size
                samples = [{**each, "audio_length": sizes(each["audio_file"])} for each in samples]
            balance = getattr(_coqui("TTS.tts.models.base_tts"), f"get_{kind}_balancer_weights")
            terms.append(getattr(config, f"{kind}_weighted_sampler_alpha") * balance(samples))
    return sum(map(np.asarray, terms)) if terms else None


@dataclass(frozen=True)
class _VitsBatch:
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


def _keep_spectrograms(kind: Any, model: Any, batch: dict[str, Any]) -> Any:
    return batch if "spec" in batch else kind.format_batch_on_device(model, batch)


class _EpochStart:
    """Tells the loader its epoch, which Coqui's Trainer never does."""

    def __init__(self, earlier_hook: Any) -> None:
        self._earlier_hook = earlier_hook
        self._whole_loader: Loader | None = None
        self._has_run = False

    def __call__(self, trainer: Any) -> None:
        if self._earlier_hook:
            self._earlier_hook(trainer)
        if self._whole_loader is not None:
            trainer.train_loader, self._whole_loader = self._whole_loader, None
        loader, is_first, self._has_run = trainer.train_loader, not self._has_run, True
        if not isinstance(loader, Loader):
            return
        loader.set_epoch(trainer.epochs_done)
        # A checkpoint from within an epoch goes on after its step. Coqui repeats a finished epoch.
        steps_done = trainer.total_steps_done - trainer.epochs_done * len(loader)
        if is_first and 0 < steps_done < len(loader):
            self._whole_loader, trainer.train_loader = loader, loader.after_steps(steps_done)

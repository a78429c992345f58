"""`attach`."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from fastio.diagnose.recording import monitor
from fastio.errors import SettingError
from fastio.integrations._options import has_budget, split_options
from fastio.integrations._versions import require_hooks
from fastio.integrations.coqui.datasets import (
    Samples,
    VitsBatch,
    coqui_module,
    make_dataset,
    read_config_file,
    require_tts_config,
    sampler_weights,
    samples_of,
)
from fastio.integrations.coqui.resuming import Progress
from fastio.loader import Loader

_logger = logging.getLogger("fastio")

_HOOKS = ("on_train_epoch_start", "on_train_step_start", "on_train_step_end", "on_train_epoch_end")


def load_config(path: str | os.PathLike[str]) -> Any:
    """Coqui's own `load_config`, with the speakers that `Vits(config)` needs.

    If the config asks for a speaker embedding and names no speakers, they are its datasets'.
    """
    config = read_config_file(path)
    find = coqui_module("TTS.config").get_from_config_or_model_args
    is_named = config.speakers or find(config, "speakers_file") or find(config, "speaker_file")
    if find(config, "use_speaker_embedding") and not is_named:
        samples = [sample for split in samples_of(config) for sample in split]
        config.speakers = sorted({sample["speaker_name"] for sample in samples})
    return config


def attach(
    model: Any, config: Any, *, log: str | os.PathLike[str] | None = None, **options: Any
) -> "Loaders":
    """Makes Coqui's Trainer load with fastio, and the model use fastio's spectrograms.

    Args:
        model: A `Vits`.
        config: Its `VitsConfig`, or the path of a `config.json`. If the Trainer is given no
            samples, they are read from its `datasets`.
        log: A file in which to record the training and evaluation loops, for `fastio report`.
        options: For `Corpus`, `SpeechDataset` and `Loader`, over those that follow from the config.
            A budget such as `max_batch_seconds` replaces `batch_size` and `eval_batch_size`.

    Example:
        >>> model = Vits(config)
        >>> fastio.integrations.coqui.attach(model, config)
        >>> Trainer(TrainerArgs(), config, model=model).fit()
    """
    if not any(kind.__name__ == "Vits" for kind in type(model).__mro__):
        raise SettingError(f"only Coqui's Vits is supported, got {type(model).__name__}")
    require_hooks("coqui-tts-trainer", type(model), "on_epoch_start", *_HOOKS)
    if isinstance(config, str | os.PathLike):
        config = load_config(config)
    require_tts_config(config, "config")
    if model.args.encoder_sample_rate:
        raise SettingError("encoder_sample_rate is not supported: a dataset has one sample rate")
    if config.start_by_longest:
        raise SettingError(
            "start_by_longest cannot be honoured, as batches are shuffled; turn it off, and bound "
            "the memory of a step with max_batch_seconds"
        )
    split_options(options, is_training=True)  # Refuses a wrong name now rather than in `fit`.
    loaders = Loaders(model, config, options, log)
    model.get_data_loader = loaders.make
    model.format_batch_on_device = partial(_keep_spectrograms, type(model), model)
    progress = Progress()
    hooks = {name: getattr(progress, name) for name in _HOOKS}
    for name, hook in {**hooks, "on_epoch_start": _make_evaluation_loader}.items():
        earlier = getattr(model, name)
        if isinstance(earlier, partial) and earlier.func is _call_both:  # From an earlier call.
            earlier = earlier.args[0]
        setattr(model, name, partial(_call_both, earlier, hook))
    return loaders


class Loaders:
    """The loaders that the Trainer has asked for. Until it does, they are made from the config."""

    def __init__(
        self,
        model: Any,
        config: Any,
        options: Mapping[str, Any],
        log: str | os.PathLike[str] | None,
    ) -> None:
        self._model, self._config, self._options, self._log = model, config, options, log
        self._made: dict[bool, Any] = {}

    @property
    def train(self) -> Any:
        return self._made[False] if False in self._made else self.make()

    @property
    def validation(self) -> Any:
        return self._made[True] if True in self._made else self.make(is_eval=True)

    def make(
        self,
        config: Any = None,
        *,
        is_eval: bool = False,
        samples: Samples | None = None,
        **_: Any,  # The Trainer's other keywords differ between releases.
    ) -> Any:
        """The model's `get_data_loader`."""
        # The Trainer's own config has any changes from the command line or a continued run.
        config = self._config if config is None else config
        given = split_options(self._options, is_training=not is_eval)
        samples = samples_of(config)[is_eval] if samples is None else samples
        if not samples:
            raise SettingError(
                "the evaluation split has no samples; raise eval_split_size and "
                "eval_split_max_size, list some in meta_file_val, or set run_eval=False"
                if is_eval
                else "the training split has no samples; check the config's datasets"
            )
        dataset = make_dataset(self._model, config, samples, given)
        kept = [samples[row] for row in dataset.corpus.extra_values("sample", range(len(dataset)))]
        options = _loader_options(config, kept, given.loader, is_eval=is_eval)
        loader = Loader(dataset, transform=VitsBatch(kept), **options)
        self._made[is_eval] = loader if self._log is None else monitor(loader, log=self._log)
        return self._made[is_eval]


def _loader_options(
    config: Any, samples: Samples, given: Mapping[str, Any], *, is_eval: bool
) -> dict[str, Any]:
    """Like Coqui's VITS, they sort by length and pay no heed to the config's `drop_last`."""
    chosen = {"seed": config.training_seed, "pin_memory": torch.cuda.is_available(), "bucket": True}
    if not has_budget(given):
        chosen["batch_size"] = config.eval_batch_size if is_eval else config.batch_size
    if workers := config.num_eval_loader_workers if is_eval else config.num_loader_workers:
        chosen["num_workers"] = workers
    if not is_eval:
        chosen["shuffle"] = True
        if not given.keys() & {"weights", "balance"}:
            chosen["weights"] = sampler_weights(config, samples)
        if "shuffle" not in given:
            _logger.warning(
                "fastio draws new batches of similar lengths in every epoch, in place of Coqui's "
                "shuffle and batch_group_size; pass shuffle=False for the same batches every time"
            )
    return {**chosen, **given}


def _make_evaluation_loader(trainer: Any) -> None:
    """The Trainer would make it, and meet its faults, only after the first epoch."""
    if trainer.config.run_eval and trainer.eval_loader is None:
        trainer.eval_loader = trainer.get_eval_dataloader(trainer.eval_samples)


def _keep_spectrograms(kind: Any, model: Any, batch: dict[str, Any]) -> Any:
    return batch if "spec" in batch else kind.format_batch_on_device(model, batch)


def _call_both(first: Any, second: Any, trainer: Any) -> None:
    first(trainer)
    second(trainer)

"""`attach`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial, update_wrapper
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.integrations._options import Options, split_options
from fastio.integrations._versions import require_hooks
from fastio.integrations.nemo.datasets import Data, read_data
from fastio.integrations.nemo.resuming import TrainingLoader
from fastio.integrations.nemo.sections import SOURCE_KEYS, Section, read_sections
from fastio.loader import Loader

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Loaders:
    """What `attach` gave the model."""

    train: Loader
    validation: list[Loader]
    """One for each validation manifest."""


def attach(
    model: Any,
    config: Any,
    *,
    inputs: Literal["audio", "features"] = "audio",
    encoder_cache: Folder | None = None,
    corpus: Corpus | None = None,
    log: Folder | None = None,
    exact_resume: bool = True,
    **options: Any,
) -> Loaders:
    """Gives a NeMo transducer or CTC model fastio's loaders, in place of `setup_training_data`.

    Args:
        config: A `train_ds` config; or a config, or YAML file, that has one and perhaps a
            `validation_ds`, at its top or under `model`.
        inputs: With `"features"`, fastio computes what the model's preprocessor would.
        encoder_cache: A folder. The frozen encoder runs once for each training clip, here and on
            the model's device, and training reads its outputs from there.
        corpus: The training rows, in place of those that `train_ds` names.
        log: A file in which to record the training loop, for `fastio report`.
        exact_resume: With False, a checkpoint from within an epoch is accepted although rows or
            batch sizes have changed. That epoch's remaining steps then take rows drawn anew.
        options: For `Corpus`, `SpeechDataset` and `Loader`, over those that follow from the
            config. A budget such as `max_batch_seconds` replaces the config's batch sizes.

    Example:
        >>> fastio.integrations.nemo.attach(model, config.model.train_ds, max_batch_seconds=120)
        >>> trainer.fit(model)
    """
    sections = sections_for(model, config)
    dataset, for_loader = training_data(
        model, sections["train_ds"], inputs, encoder_cache, corpus, options
    )
    train = TrainingLoader(dataset, **for_loader)
    train.exact_resume = exact_resume
    validation = {}
    for name, section in _validation_sets(sections.get("validation_ds")).items():
        given = split_options(options, is_training=False)
        data = read_data(model, section, given, with_features=inputs == "features")
        validation[name] = Loader(data.dataset, **_loader_options(data, inputs))

    loaders = Loaders(train, list(validation.values()))
    model._train_dl = train
    if validation:
        model._validation_dl = loaders.validation if len(validation) > 1 else loaders.validation[0]
        model._validation_names = list(validation)
        model._val_dl_idx = sections["validation_ds"].get("val_dl_idx", 0)
        model.validation_step_outputs = None
    _wrap(model, "setup_optimization", _size_schedule)
    _wrap(model, "configure_callbacks", None if log is None else partial(_add_monitor, log))
    _wrap(model, "training_step", None if encoder_cache is None else _encoder_skipper(model))
    return loaders


def sections_for(model: Any, config: Any) -> dict[str, Section]:
    if not (hasattr(model, "preprocessor") and hasattr(model, "wer")) or hasattr(model, "prompt"):
        raise SettingError(f"{type(model).__name__} is not one of NeMo's transducer or CTC models")
    from nemo.collections.common.data.lhotse import dataloader

    require_hooks("nemo-toolkit", model, "_train_dl", "_validation_dl", "_trainer", "_optimizer")
    require_hooks("nemo-toolkit", model.preprocessor, "_sample_rate")
    keys = [field.name for field in fields(dataloader.LhotseDataLoadingConfig)]
    sections = read_sections(config, lhotse_keys=keys)
    # Making NeMo's own loader does this, and batches of changing shapes need it to fit.
    for section in sections.values():
        if section.uses_lhotse:
            require_hooks("nemo-toolkit", dataloader, "maybe_set_cuda_expandable_segments")
            is_on = section.get("cuda_expandable_segments", True)
            dataloader.maybe_set_cuda_expandable_segments(enabled=is_on)
    return sections


def training_data(
    model: Any,
    section: Section,
    inputs: str,
    encoder_cache: Folder | None,
    corpus: Corpus | None,
    options: Mapping[str, Any],
) -> tuple[Any, Options]:
    """The dataset, and the other arguments of its Loader."""
    from fastio.integrations.nemo import encoding  # It imports NeMo, which takes long.

    if inputs not in ("audio", "features"):
        raise SettingError(f"inputs must be 'audio' or 'features', got {inputs!r}")
    if encoder_cache is not None:
        encoding.refuse_changing_outputs(model)
    with_features = inputs == "features" or encoder_cache is not None
    given = split_options(options, is_training=True)
    data = read_data(model, section, given, with_features=with_features, corpus=corpus)
    if encoder_cache is not None:
        return encoding.encoded_data(model, data, encoder_cache)
    return data.dataset, _loader_options(data, inputs)


def _loader_options(data: Data, inputs: str) -> Options:
    from fastio.integrations.nemo import batches

    transform = batches.FeatureBatch.of if inputs == "features" else batches.waveform_batch
    return {**data.loader_options, "transform": transform}


def _validation_sets(section: Section | None) -> dict[str, Section]:
    """As in NeMo, each entry of a list is scored by itself, under a prefix of its own."""
    if section is None:
        return {}
    key = next(filter(section.get, SOURCE_KEYS))
    values, names = section.get(key), section.get("name", [])
    if key == "input_cfg" or not isinstance(values, list):
        return {"val_": section}
    tars = section.get("tarred_audio_filepaths")
    sets = {}
    for number, value in enumerate(values):
        own = value if isinstance(value, Mapping) else {key: [value]}
        if isinstance(tars, list) and len(tars) == len(values):
            own = {"tarred_audio_filepaths": [tars[number]], **own}
        name = names[number] if isinstance(names, list) and len(names) == len(values) else None
        prefix = _prefix(str(name or own.get("name") or Path(str(value)).stem))
        if prefix in sets or prefix == "_":
            prefix += f"{number}_"
        sets[prefix] = section.with_fields(**own)
    return sets


def _prefix(name: str) -> str:
    name = name.replace("-", "_").replace("manifest", "").replace("dataset", "")
    return f"{name.removesuffix('_')}_"


def _wrap(model: Any, name: str, wrapper: Callable[..., Any] | None) -> None:
    vars(model).pop(name, None)  # From an earlier call.
    if wrapper:
        method = getattr(model, name)
        setattr(model, name, update_wrapper(partial(wrapper, model, method), method))


def _encoder_skipper(model: Any) -> Callable[..., Any]:
    from fastio.integrations.nemo.encoding import EncoderSkipper

    return EncoderSkipper(model.encoder)


def _add_monitor(log: Folder, model: Any, configure_callbacks: Callable[[], Any]) -> list[Any]:
    from fastio.integrations.lightning_monitor import MonitorCallback

    own = configure_callbacks() or []
    return [*(own if isinstance(own, list | tuple) else [own]), MonitorCallback(log=log)]


def _size_schedule(model: Any, setup_optimization: Any, *args: Any, **kwargs: Any) -> Any:
    """NeMo counts steps as rows / ranks / batch size, so it is shown a loader where that holds."""
    loader = model._train_dl
    if not isinstance(loader, Loader):
        return setup_optimization(*args, **kwargs)
    trainer = model._trainer
    ranks = trainer.num_devices * trainer.num_nodes if trainer else 1
    # Not `len`, since recipes come here once before the trainer has started the other ranks.
    cursor = loader.batch_sampler.cursor  # type: ignore[union-attr]
    rows = range(cursor.planner.step_count(0, cursor.given_ranks[1] or ranks) * ranks)
    model._train_dl = SimpleNamespace(dataset=rows, batch_size=1, drop_last=False)
    try:
        return setup_optimization(*args, **kwargs)
    finally:
        model._train_dl = loader

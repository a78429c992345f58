"""`attach`."""

import os
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from fastio.errors import SettingError
from fastio.integrations._options import split_options
from fastio.integrations.nemo import configs
from fastio.integrations.nemo.front_end import ModelTokenizer, features_of, with_dither
from fastio.loading import Loader, SpeechDataset


def attach(
    model: Any,
    config: Any,
    *,
    inputs: Literal["audio", "features"] = "audio",
    encoder_cache: str | os.PathLike[str] | None = None,
    **options: Any,
) -> None:
    """Gives a NeMo transducer or CTC model fastio's loaders, in place of `setup_training_data`.

    Args:
        config: A `train_ds` config; or a config, or YAML file, that has one and perhaps a
            `validation_ds`, at its top or under `model`.
        inputs: With `"features"`, fastio computes what the model's preprocessor would.
        encoder_cache: A folder. The frozen encoder runs once for each training clip, here and on
            the model's device, and training reads its outputs from there.
        options: For `SpeechDataset` and `Loader`, over those that follow from the config. A budget
            such as `max_batch_seconds` replaces `batch_size`.

    Example:
        >>> fastio.integrations.nemo.attach(model, config.model.train_ds, max_batch_seconds=120)
        >>> trainer.fit(model)
    """
    if inputs not in ("audio", "features"):
        raise SettingError(f"inputs must be 'audio' or 'features', got {inputs!r}")
    if not (hasattr(model, "preprocessor") and hasattr(model, "wer")) or hasattr(model, "prompt"):
        raise SettingError(f"{type(model).__name__} is not one of NeMo's transducer or CTC models")
    sections = configs.read_sections(config)
    make = partial(_make_loader, model, options, inputs)

    training = sections["train_ds"]
    model._train_dl = make(training["manifest_filepath"], training, True, encoder_cache)
    if validation := sections.get("validation_ds"):
        # As in NeMo, each validation manifest is scored by itself.
        manifests = validation["manifest_filepath"]
        loaders = [make([manifest], validation, False, None) for manifest in manifests]
        model._validation_dl = loaders if len(loaders) > 1 else loaders[0]
        model._validation_names = [f"{Path(manifest).stem}_" for manifest in manifests]
        model._val_dl_idx, model.validation_step_outputs = 0, None

    _wrap(model, "setup_optimization", _size_schedule)
    if encoder_cache is not None:
        from fastio.integrations.nemo.encoding import skip_encoder

        _wrap(model, "training_step", skip_encoder)


def _make_loader(
    model: Any,
    options: Mapping[str, Any],
    inputs: str,
    manifests: list[str],
    config: Mapping[str, Any],
    is_training: bool,
    encoder_cache: str | os.PathLike[str] | None,
) -> Loader:
    # These import NeMo, which takes long.
    from fastio.integrations.nemo import batches, encoding

    for_dataset, for_loader = split_options(options, is_training=is_training)
    for_loader = configs.loader_options(config, for_loader, is_training=is_training)
    for_dataset = configs.dataset_options(config, model.preprocessor._sample_rate) | for_dataset
    if "tokenizer" not in for_dataset:
        for_dataset["tokenizer"] = ModelTokenizer.of(model, config)
    if encoder_cache is not None:
        encoding.refuse_changing_outputs(model, for_dataset)
    if inputs == "features" or encoder_cache is not None:
        for_dataset["features"] = features_of(model)
        if is_training and (dither := model.preprocessor.featurizer.dither):
            for_dataset["augment"] = with_dither(for_dataset.get("augment"), dither)

    dataset = SpeechDataset(configs.read_corpus(manifests, config), **for_dataset)
    if encoder_cache is not None:
        return encoding.encoded_loader(model, dataset, encoder_cache, for_loader)
    transform = batches.FeatureBatch.of if inputs == "features" else batches.waveform_batch
    return Loader(dataset, transform=transform, **for_loader)


def _wrap(model: Any, name: str, wrapper: Callable[..., Any]) -> None:
    vars(model).pop(name, None)  # From an earlier call.
    method = getattr(model, name)
    setattr(model, name, update_wrapper(partial(wrapper, model, method), method))


def _size_schedule(model: Any, setup_optimization: Any, *args: Any, **kwargs: Any) -> Any:
    """NeMo counts steps as rows / ranks / batch size, so it is shown a loader where that holds."""
    loader = model._train_dl
    if not isinstance(loader, Loader):
        return setup_optimization(*args, **kwargs)
    trainer = model._trainer
    ranks = trainer.num_devices * trainer.num_nodes if trainer else 1
    rows = range(len(loader) * ranks)
    model._train_dl = SimpleNamespace(dataset=rows, batch_size=1, drop_last=False)
    try:
        return setup_optimization(*args, **kwargs)
    finally:
        model._train_dl = loader

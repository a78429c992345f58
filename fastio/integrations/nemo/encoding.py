"""Training from the cached outputs of a frozen encoder."""

import hashlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from fastio.errors import SettingError
from fastio.integrations._options import Options
from fastio.integrations.nemo.batches import EncodedBatch
from fastio.integrations.nemo.datasets import Data
from fastio.precomputing.cached import cached


def refuse_changing_outputs(model: Any) -> None:
    if any(parameter.requires_grad for parameter in model.encoder.parameters()):
        raise SettingError("encoder_cache needs a frozen encoder; call model.encoder.freeze()")
    augmentations = {
        "set model.spec_augmentation = None": model.spec_augmentation is not None,
        "set model.preprocessor.featurizer.dither = 0": model.preprocessor.featurizer.dither > 0,
    }
    if steps := [step for step, is_on in augmentations.items() if is_on]:
        raise SettingError(
            "with encoder_cache, nothing before the encoder can be augmented; to accept that, "
            + " and ".join(steps)
        )
    if (model.cfg.get("interctc") or {}).get("apply_at_layers"):
        raise SettingError("encoder_cache keeps only the last layer, but interctc needs others")


def encoded_data(model: Any, data: Data, folder: str | os.PathLike[str]) -> tuple[Any, Options]:
    """A dataset of the encoder's outputs, and the other arguments of its Loader."""
    if len(data.parts) > 1 or not all(each.is_fixed for each in data.parts[0].augment):
        raise SettingError(
            "with encoder_cache, nothing before the encoder can be augmented at random; pass no "
            "such augment, and turn off the config's augmentation"
        )
    shaping = ("feature_dtype", "pad_to_seconds", "pad_to_tokens", "pad_values")
    if unused := data.loader_options.keys() & shaping:
        raise SettingError(f"{min(unused)} cannot be honoured with encoder_cache")
    encoder, was_training = model.encoder, model.encoder.training
    try:
        rows = cached(
            data.dataset,
            folder,
            key=f"nemo-encoder-{_digest(model)}",
            fn=partial(_encode, encoder.eval()),
            reads=["features"],
            time_axis=-1,
        )
    finally:
        encoder.train(was_training)
    return rows, {**data.loader_options, "transform": EncodedBatch.of}


class EncoderSkipper:
    """Wraps the model's `training_step`, so that an encoded batch passes the encoder untouched."""

    def __init__(self, encoder: Any) -> None:
        self._samples = _samples_of(encoder)
        self._checked: object = None

    def __call__(
        self, model: Any, training_step: Callable[..., Any], batch: Any, *args: Any
    ) -> Any:
        if not isinstance(batch, EncodedBatch):
            return training_step(batch, *args)
        refuse_changing_outputs(model)  # A callback may have thawed the encoder since.
        self._refuse_other_weights(model)
        model.encoder.forward = lambda audio_signal, length: (audio_signal, length)
        try:
            return training_step(batch, *args)
        finally:
            del model.encoder.forward

    def _refuse_other_weights(self, model: Any) -> None:
        """Compares in each epoch, and whenever torch has seen a write to a weight."""
        marks = [(id(each), each._version) for each in model.encoder.parameters()]
        if (moment := (id(model.trainer), model.current_epoch, marks)) == self._checked:
            return
        now = _samples_of(model.encoder)
        # A trainer's precision may have rounded the same weights.
        if now.keys() != self._samples.keys() or not all(
            torch.equal(then.to(now[name].dtype), now[name]) for name, then in self._samples.items()
        ):
            raise SettingError(
                "the encoder's weights have changed since attach, so encoder_cache holds another "
                "encoder's outputs; load the weights first, and then call attach"
            )
        self._checked = moment


def _samples_of(encoder: Any) -> dict[str, torch.Tensor]:
    """A few thousand values of each tensor, which tell one checkpoint from another."""
    return {
        name: values.reshape(-1)[:: values.numel() // 4096 + 1].to("cpu", copy=True)
        for name, values in encoder.state_dict().items()
    }


def _encode(encoder: Any, batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Row by row, since subsampling lets a batch's padding into the last frames of its rows."""
    weight = next(encoder.parameters())
    outputs = []
    with torch.no_grad():
        for values, frames in zip(batch["features"], batch["features_lens"], strict=True):
            encoded, length = encoder(
                audio_signal=values[None, :, :frames].to(weight),
                length=frames[None].to(weight.device),
            )
            outputs.append(encoded[0, :, : int(length)].T.float().cpu())
    return {
        "features": torch.nn.utils.rnn.pad_sequence(outputs, batch_first=True).mT,
        "features_lens": torch.tensor([len(output) for output in outputs]),
    }


def _digest(model: Any) -> str:
    """Of the encoder's settings and weights. `cached` adds what `_encode` reads."""
    digest = hashlib.sha256(str(model.cfg.encoder).encode())
    for name, tensor in sorted(model.encoder.state_dict().items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]

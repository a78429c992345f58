"""Batches in the forms that NeMo's steps take."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from nemo.collections.asr.data.audio_to_text_dali import DALIOutputs


def waveform_batch(batch: Mapping[str, Any]) -> tuple[Any, ...]:
    return batch["audio"], batch["audio_lens"], batch["tokens"], batch["tokens_lens"]


class _Tensors(NamedTuple):
    features: torch.Tensor
    features_lens: torch.Tensor
    tokens: torch.Tensor
    tokens_lens: torch.Tensor


class FeatureBatch(_Tensors, DALIOutputs):  # type: ignore[misc]
    """NeMo skips its preprocessor only for an instance of `DALIOutputs`, which needs no DALI.

    As a named tuple, it is pinned, cast and moved tensor by tensor, like NeMo's own batches.
    """

    has_processed_signal = True

    def __init__(self, *tensors: torch.Tensor) -> None:
        """The tuple holds them already."""

    @classmethod
    def of(cls, batch: Mapping[str, Any]) -> "FeatureBatch":
        return cls(*(batch[name] for name in cls._fields))


class EncodedBatch(FeatureBatch):
    """Holds the encoder's output in place of its input."""

"""Batches in the forms that NeMo's steps take."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from nemo.collections.asr.data.audio_to_text_dali import DALIOutputs

_NAMES = ("processed_signal", "processed_signal_len", "transcript", "transcript_len")


def waveform_batch(batch: Mapping[str, Any]) -> tuple[Any, ...]:
    return batch["audio"], batch["audio_lens"], batch["tokens"], batch["tokens_lens"]


class FeatureBatch(DALIOutputs):  # type: ignore[misc]
    """NeMo skips its preprocessor only for an instance of this base, which needs no DALI."""

    def __init__(self, *tensors: torch.Tensor) -> None:
        super().__init__(dict(zip(_NAMES, tensors, strict=True)))

    @classmethod
    def of(cls, batch: Mapping[str, Any]) -> "FeatureBatch":
        return cls(batch["features"], batch["features_lens"], batch["tokens"], batch["tokens_lens"])

    def __iter__(self) -> Iterator[torch.Tensor]:
        """Lightning finds the batch size of a logged metric with this."""
        return (self[position] for position in range(len(self)))

    def to(self, *args: Any, **kwargs: Any) -> "FeatureBatch":
        """Lightning moves a batch of an unknown type with this."""
        return type(self)(*(tensor.to(*args, **kwargs) for tensor in self))

    def pin_memory(self) -> "FeatureBatch":
        return type(self)(*(tensor.pin_memory() for tensor in self))


class EncodedBatch(FeatureBatch):
    """Holds the encoder's output in place of its input."""

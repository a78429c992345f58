"""Half-precision features, and padded widths from a small set."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastio.augment.base import check_count, check_number
from fastio.errors import SettingError
from fastio.features import Features
from fastio.features.torch_batch import padded_width
from fastio.loading.collation import collate
from fastio.loading.items import BatchFacts, Padding
from fastio.loading.speech_view import SpeechView

_FEATURE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class ShapeOptions:
    """The Loader's arguments of the same names."""

    feature_dtype: torch.dtype | None = None
    pad_to_seconds: float | None = None
    pad_to_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.feature_dtype not in (None, *_FEATURE_DTYPES):
            raise SettingError(
                f"feature_dtype must be one of {_FEATURE_DTYPES}, got {self.feature_dtype!r}"
            )
        if self.pad_to_seconds is not None:
            check_number("pad_to_seconds", self.pad_to_seconds, 0.001, 3600)
        if self.pad_to_tokens is not None:
            check_count("pad_to_tokens", self.pad_to_tokens, 1)

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]


@dataclass(frozen=True)
class Shaping:
    """Finishes speech batches. As a `collate_fn`, it lasts through a trainer's rebuild."""

    options: ShapeOptions
    sample_rate: int
    framings: Mapping[str, Features]
    """For each key whose width follows from the clips' lengths, what decides it."""
    feature_keys: tuple[str, ...]
    paddings: Mapping[str, Padding]
    pad_values: Mapping[str, float]
    transform: Callable[[Any], Any] | None

    @classmethod
    def of(
        cls,
        speech: SpeechView | None,
        options: ShapeOptions,
        collate_fn: Any,
        pad_values: Mapping[str, float] | None,
        transform: Callable[[Any], Any] | None,
        *,
        asked_by: str,
    ) -> "Shaping":
        if speech is None or speech.makes_own_items:
            raise SettingError(f"{asked_by} needs the items of a SpeechDataset as it makes them")
        first, *others = (
            cls(
                options,
                part.sample_rate,
                part._builder.framings,
                tuple(part.features),
                part._builder.paddings,
                dict(pad_values or {}),
                transform,
            )
            for part in speech.parts
        )
        if any(other != first for other in others):
            raise SettingError(f"{asked_by} needs all the datasets to have the same outputs")
        # Lightning builds a Loader anew from another's attributes, its collate_fn among them.
        if collate_fn not in (None, collate, first):
            raise SettingError(f"{asked_by} does not go with a collate_fn; use transform=")
        first._refuse_idle_options()
        return first

    def __call__(self, items: Any) -> Any:
        batch = collate(items, pad_values=self.pad_values)
        batch = self.reshaped(batch, self.widen(items.facts))
        return batch if self.transform is None else self.transform(batch)

    def planned(self, speech: SpeechView) -> SpeechView:
        """The view whose lengths are the padded ones, so that budgets hold."""
        seconds = self._step_samples / self.sample_rate if self.options.pad_to_seconds else 0
        steps = (seconds, self.options.pad_to_tokens or 0)
        return _RoundedView(speech.dataset, speech.parts, speech.numbers, False, steps)

    def widen(self, facts: BatchFacts) -> int:
        """Counts the added padding, and gives the samples that the batch is padded to."""
        samples = round(facts.padded_seconds / facts.rows * self.sample_rate)
        samples += -samples % self._step_samples
        facts.padded_seconds = facts.rows * samples / self.sample_rate
        facts.longest_tokens += -facts.longest_tokens % (self.options.pad_to_tokens or 1)
        return samples

    def reshaped(self, batch: dict[str, Any], samples: int) -> dict[str, Any]:
        widths = {}
        if self.options.pad_to_seconds:
            widths = {key: padded_width(each, samples) for key, each in self.framings.items()}
        if multiple := self.options.pad_to_tokens:
            widths["tokens"] = math.ceil(batch["tokens"].shape[1] / multiple) * multiple
        for key in {*widths, *self.feature_keys}:
            values, (axis, fill, _) = batch[key], self.paddings[key]
            dtype = (key in self.feature_keys and self.options.feature_dtype) or values.dtype
            shape, width = list(values.shape), values.shape[axis]
            shape[axis] = widths.get(key, width)
            if shape[axis] == width:
                batch[key] = values.to(dtype)
                continue
            batch[key] = wider = values.new_empty(shape, dtype=dtype)
            wider.narrow(axis, 0, width).copy_(values)
            wider.narrow(axis, width, shape[axis] - width).fill_(self.pad_values.get(key, fill))
        return batch

    @property
    def _step_samples(self) -> int:
        return max(round((self.options.pad_to_seconds or 0) * self.sample_rate), 1)

    def _refuse_idle_options(self) -> None:
        options = self.options
        if options.pad_to_tokens and "tokens" not in self.paddings:
            raise SettingError("pad_to_tokens needs a dataset with a tokenizer")
        if options.pad_to_seconds and any(each.fixed_length for each in self.framings.values()):
            raise SettingError("pad_to_seconds is of no use, since these features have one width")
        if options.feature_dtype and not self.feature_keys:
            raise SettingError("feature_dtype is for features, but the dataset has none")
        for key in self.feature_keys if options.feature_dtype == torch.float16 else ():
            features = self.framings[key]
            if features.n_fft and features.power == 2 and not (features.log or features.normalize):
                raise SettingError(
                    f"{key!r} holds powers, which overflow torch.float16; use torch.bfloat16"
                )


@dataclass(frozen=True)
class _RoundedView(SpeechView):
    steps: tuple[float, int]
    """In seconds and tokens; 0 leaves them as they are."""

    def lengths(self, *, with_tokens: bool) -> NDArray[np.float64]:
        lengths = np.array(super().lengths(with_tokens=with_tokens))
        for column, step in zip(np.atleast_2d(lengths.T), self.steps, strict=False):
            if step:  # A length that is a whole number of steps must not gain one by rounding.
                column[:] = np.maximum(np.ceil(column / step - 1e-9), 1) * step
        return lengths

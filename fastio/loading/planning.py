"""Turns a Loader's planning options into its batch sampler."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset

from fastio.batching import BucketSampler
from fastio.errors import SettingError
from fastio.loading.items import BatchFacts
from fastio.loading.seeding import SharedSeed
from fastio.loading.speech_view import SpeechView

Lengths = ArrayLike | Callable[[Any], Any]


@dataclass(frozen=True)
class PlanOptions:
    max_batch_seconds: float | None = None
    lengths: Lengths | None = None
    max_batch_length: float | None = None
    max_batch_tokens: float | None = None
    max_batch_cost: float | None = None
    bucket: bool | None = None
    weights: ArrayLike | None = None
    seed: int | None = None
    rank: int | None = None
    world_size: int | None = None
    uneven: str | None = None

    @property
    def has_budget(self) -> bool:
        return any(name.startswith("max_batch") for name in self.given())

    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) is not None]

    def refuse_all(self, reason: str) -> None:
        if given := self.given():
            raise SettingError(f"{given[0]} needs fastio to plan the batches, but {reason}")

    def is_overrun_by(self, facts: BatchFacts) -> bool:
        """Whether a speech batch, as its files turned out, is over a budget."""
        sizes = (
            (facts.padded_seconds, self.max_batch_seconds),
            (facts.rows * facts.longest_tokens, self.max_batch_tokens),
            (facts.padded_seconds * facts.longest_tokens, self.max_batch_cost),
        )
        return self.lengths is None and any(
            limit and size > limit * (1 + 1e-9) for size, limit in sizes
        )


def make_sampler(
    dataset: Any,
    speech: SpeechView | None,
    options: PlanOptions,
    *,
    batch_size: int | None,
    shuffle: bool,
    drop_last: bool,
    generator: torch.Generator | None,
) -> BucketSampler:
    if isinstance(dataset, IterableDataset):
        raise SettingError("lengths needs a map-style dataset, but this one is iterable")
    if options.seed is not None and generator is not None:
        raise SettingError("seed and generator both choose the order; pass one")
    bucket = (shuffle or options.has_budget) if options.bucket is None else options.bucket
    if options.lengths is not None:
        if options.max_batch_seconds is not None:
            raise SettingError("lengths have no known unit; use max_batch_length with them")
        lengths, max_length = _given_lengths(dataset, options.lengths), options.max_batch_length
    elif options.max_batch_length is not None:
        raise SettingError("max_batch_length goes with lengths; for speech use max_batch_seconds")
    elif speech and (bucket or options.has_budget):
        with_tokens = options.max_batch_tokens is not None or options.max_batch_cost is not None
        lengths, max_length = speech.lengths(with_tokens=with_tokens), options.max_batch_seconds
    else:
        lengths, max_length = np.ones(len(dataset)), None  # No file need be opened for this.

    name = f"{len(dataset)}-{batch_size}-{max_length}-{shuffle}"
    shared_seed = SharedSeed(generator, options.rank, options.world_size, name)
    return BucketSampler(
        lengths,
        max_batch_length=max_length,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=shared_seed if options.seed is None else options.seed,
        rank=options.rank,
        world_size=options.world_size,
        max_batch_tokens=options.max_batch_tokens,
        max_batch_cost=options.max_batch_cost,
        bucket=bucket,
        drop_last=drop_last,
        uneven=options.uneven or "fill",
        weights=options.weights,
    )


def _given_lengths(dataset: Any, lengths: Lengths) -> Any:
    if callable(lengths):
        return [lengths(dataset[index]) for index in range(len(dataset))]
    if np.shape(lengths)[:1] != (len(dataset),):
        raise SettingError(
            f"lengths has shape {list(np.shape(lengths))}, but the dataset has {len(dataset)} rows"
        )
    return lengths

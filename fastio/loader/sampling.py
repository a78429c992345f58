"""Turns a Loader's planning options into its batch sampler."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import IterableDataset

from fastio.batching import BucketSampler
from fastio.batching.clip_budget import ClipBudget
from fastio.batching.settings import checked_limit, checked_weights
from fastio.dataset import SpeechDataset
from fastio.dataset.longest_items import item_lengths
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.loader.agreement import SharedSeed
from fastio.loader.balance import Balance, balanced_weights
from fastio.loader.clip_lengths import ClipFacts, clip_planner, counting_clips
from fastio.loader.mix.mix import MixDataset
from fastio.loader.mix.sampling import mix_cursor
from fastio.loader.windowed import SpeechFacts, needs_windows, window_planner

Lengths = ArrayLike | Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class PlanOptions:
    """The Loader's arguments of the same names."""

    max_batch_seconds: float | None = None
    lengths: Lengths | None = None
    max_batch_length: float | None = None
    max_batch_tokens: float | None = None
    max_batch_cost: float | None = None
    bucket: bool | None = None
    weights: ArrayLike | None = None
    balance: Balance | None = None
    steps: int | None = None
    seed: int | None = None
    rank: int | None = None
    world_size: int | None = None
    uneven: str = "fill"

    @property
    def has_budget(self) -> bool:
        return any(name.startswith("max_batch") for name in self.given())

    def given(self) -> list[str]:
        names = [field.name for field in fields(self) if getattr(self, field.name) is not None]
        return [name for name in names if (name, self.uneven) != ("uneven", "fill")]

    def outline(self) -> dict[str, Any]:
        """Enough to know these options again, without their arrays."""
        return {
            name: name in ("lengths", "weights") or getattr(self, name) for name in self.given()
        }

    def refuse_all(self, reason: str, *, but: str | None = None) -> None:
        if given := [name for name in self.given() if name != but]:
            raise SettingError(f"{given[0]} needs fastio to plan the batches, but {reason}")


class PlannedSampler(BucketSampler):
    """The sampler that a Loader makes. A trainer may give it to another, with the same options."""

    planned_with: dict[str, Any]
    speech_facts: SpeechFacts | None = None
    """What either planner needs, since a state may be of the other one."""


def plan_batches(
    dataset: Any,
    speech: SpeechView | None,
    options: PlanOptions,
    *,
    batch_size: int | None,
    shuffle: bool,
    drop_last: bool,
    generator: torch.Generator | None,
    given_sampler: Any,
    pack: bool,
) -> tuple[BucketSampler | None, PlanOptions]:
    """The sampler, if fastio is to plan, and the options with any lengths worked out."""
    is_own = getattr(given_sampler, "planned_with", None) == options.outline()
    if isinstance(dataset, MixDataset):
        _refuse_for_mix(
            options, batch_size, has_other_sampler=given_sampler is not None and not is_own
        )
    elif options.steps is not None:
        raise SettingError("steps is for a Mix; for one dataset, pass Mix({'name': dataset})")
    if given_sampler is not None:
        if not is_own:
            draws_noise = speech and not isinstance(given_sampler, BucketSampler)
            options.refuse_all("a sampler was given", but="seed" if draws_noise else None)
    elif speech is None and options.lengths is None:
        options.refuse_all("this is not a SpeechDataset; pass lengths")
    elif batch_size is None and not options.has_budget:
        options.refuse_all("batch_size=None turns batching off")
    elif isinstance(dataset, IterableDataset):
        raise SettingError("lengths needs a map-style dataset, but this one is iterable")
    else:
        if options.lengths is not None:
            options = replace(options, lengths=_given_lengths(dataset, options.lengths))
        sampler = _make_sampler(
            dataset, speech, options, batch_size, shuffle, drop_last, generator, pack
        )
        sampler.planned_with = options.outline()
        return sampler, options
    return None, options


def _refuse_for_mix(
    options: PlanOptions, batch_size: int | None, *, has_other_sampler: bool
) -> None:
    for name in sorted({"lengths", "weights", "balance"}.intersection(options.given())):
        raise SettingError(f"{name} cannot be used with a Mix, whose shares are of audio seconds")
    if has_other_sampler or (batch_size is None and not options.has_budget):
        raise SettingError("a Mix needs fastio to plan its batches; pass a size, and no sampler")


def _make_sampler(
    dataset: Any,
    speech: SpeechView | None,
    options: PlanOptions,
    batch_size: int | None,
    shuffle: bool,
    drop_last: bool,
    generator: torch.Generator | None,
    pack: bool,
) -> PlannedSampler:
    if options.seed is not None and generator is not None:
        raise SettingError("seed and generator both choose the order; pass one")
    if (bucket := options.bucket) is None:
        bucket = (shuffle and not pack) or options.has_budget
    if options.lengths is not None and options.max_batch_seconds is not None:
        raise SettingError("lengths have no known unit; use max_batch_length with them")
    if options.lengths is None and options.max_batch_length is not None:
        raise SettingError("max_batch_length goes with lengths; for speech use max_batch_seconds")
    max_length = options.max_batch_length
    if max_length is None:
        max_length = checked_limit("max_batch_seconds", options.max_batch_seconds)
    measures = options.lengths is None and (bucket or options.has_budget)
    with_tokens = options.max_batch_tokens is not None or options.max_batch_cost is not None

    balanced = None
    if options.balance is not None:
        if options.weights is not None:
            raise SettingError("balance and weights both say how often a row comes; pass one")
        if not shuffle:
            raise SettingError("balance draws rows at random, so it needs shuffle=True")
        balanced = balanced_weights(dataset, speech, options.balance)

    name = f"{len(dataset)}-{batch_size}-{max_length}-{shuffle}"
    shared_seed = SharedSeed(generator, options.rank, options.world_size, name)
    place: dict[str, Any] = {
        "seed": shared_seed if options.seed is None else options.seed,
        "rank": options.rank,
        "world_size": options.world_size,
    }
    make = partial(
        PlannedSampler,
        max_batch_length=max_length,
        batch_size=batch_size,
        shuffle=shuffle,
        max_batch_tokens=options.max_batch_tokens,
        max_batch_cost=options.max_batch_cost,
        pack=pack,
        bucket=bucket,
        drop_last=drop_last,
        uneven=options.uneven,
    )
    if speech and options.lengths is None:
        settings = counting_clips(make(np.zeros((0, 2))).settings, speech)
    if speech and isinstance(dataset, MixDataset):
        return PlannedSampler.from_cursor(mix_cursor(speech, settings, options.steps, place))
    # Rows in order need no windows. Unsorted, a budget's batches could not be counted beforehand.
    may_have_windows = bucket or (shuffle and not options.has_budget)
    facts = None
    if speech and options.lengths is None and may_have_windows:
        weights: Any = balanced
        if options.weights is not None:
            weights = checked_weights(options.weights, len(dataset), settings)
        kind = ClipFacts if isinstance(settings.budget, ClipBudget) else SpeechFacts
        facts = kind(speech, measures, with_tokens, weights)
        if needs_windows(facts):
            sampler = PlannedSampler.from_planner(window_planner(facts, settings), **place)
            sampler.speech_facts = facts
            return sampler

    lengths: Any = options.lengths
    if lengths is None:  # Unless it measures, no file need be opened.
        lengths = (
            speech.lengths(with_tokens=with_tokens)
            if speech and measures
            else np.ones(len(dataset))
        )
    given = balanced.take(np.arange(len(dataset))) if balanced else options.weights
    if speech and options.lengths is None and isinstance(settings.budget, ClipBudget):
        sampler = PlannedSampler.from_planner(
            clip_planner(speech, lengths, given, settings), **place
        )
    else:
        sampler = make(lengths, weights=given, **place)
    sampler.speech_facts = facts
    if speech and measures:
        sampler.cursor.guessed_rows = _unmeasured_rows(speech)
    return sampler


def _unmeasured_rows(speech: SpeechView) -> list[int]:
    """The rows that are planned by a typical length, since their files cannot be read."""

    def mask_of(part: SpeechDataset) -> NDArray[np.bool_]:
        is_fixed = part.segment_samples or any(f.fixed_length for f in part.features.values())
        # Asking for the durations of rows that all take one width would open every file.
        return np.zeros(len(part), bool) if is_fixed else np.isnan(part.corpus.durations)

    rows: list[int] = np.flatnonzero(speech.column(mask_of)).tolist()
    return rows


def _given_lengths(dataset: Any, lengths: Lengths) -> Any:
    if callable(lengths):
        return item_lengths(dataset, lengths)
    if np.shape(lengths)[:1] != (len(dataset),):
        raise SettingError(
            f"lengths has shape {list(np.shape(lengths))}, but the dataset has {len(dataset)} rows"
        )
    return lengths

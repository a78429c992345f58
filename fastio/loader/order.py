"""Which rows a Loader's batches hold: by fastio's plan, or by the caller's sampler."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from fastio.batching import BucketSampler
from fastio.batching.ranks import resolve_ranks
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.tokens import Rows
from fastio.dataset.wrappers import outline_of
from fastio.errors import SettingError


@dataclass(frozen=True, eq=False)
class Order:
    sampler: Any
    """It gives batches, or single rows if there is no batching."""
    speech: SpeechView | None
    outlines: list[tuple[Any, object]]
    """The datasets whose rows must stay as they were, since a plan or a view was made of them."""

    @property
    def planner(self) -> BucketSampler | None:
        return self.sampler if isinstance(self.sampler, BucketSampler) else None

    @property
    def may_lose_steps(self) -> bool:
        """Whether a batch of nothing but bad rows is left out, rather than given a substitute.

        Ranks must stay in step, and trainers count the steps of a shuffled epoch to resume it.
        """
        if (planner := self.planner) is None:
            return resolve_ranks()[1] == 1
        is_free = planner.world_size == 1 or planner.settings.uneven == "allow"
        return is_free and not planner.shuffle

    def require_same_rows(self) -> None:
        if any(outline_of(dataset) != outline for dataset, outline in self.outlines):
            raise SettingError(
                "the dataset's rows (a Subset's indices, a ConcatDataset's members or its length) "
                "have changed since this Loader was made for them; make a new Loader"
            )

    def follow_training_rows(self, *, is_first: bool = False) -> bool:
        """Tells the dataset which rows are in training. True if they are others than before."""
        speech = self.speech
        if speech is None or not speech.borrows_rows or (self.planner and not is_first):
            return False
        training, count = speech.builder.training, speech.builder.row_count
        if (rows := _rows_of(self.sampler)) is not None:
            rows = np.unique(np.where(rows < 0, rows + count, rows))
        given = None if rows is None or len(rows) == count else rows
        if not is_first and np.array_equal(given, training.rows):  # type: ignore[arg-type]
            return False
        budget = self.planner and self.planner.settings.budget
        has_token_budget = bool(budget and (budget.max_batch_tokens or budget.max_batch_cost))
        speech.train_on(given, is_known=rows is not None, has_token_budget=has_token_budget)
        return True


def _rows_of(sampler: Any) -> Rows | None:
    """All that it may give on any rank, or None if its kind does not say. A subclass may differ."""
    kind = type(sampler)
    if isinstance(sampler, BucketSampler):
        planner = sampler.cursor.planner
        return np.arange(planner.row_count) if (rows := planner.drawn_rows()) is None else rows
    if kind is BatchSampler:
        return _rows_of(sampler.sampler)
    if kind is SubsetRandomSampler:
        return np.array(sampler.indices, np.int64)
    if kind is WeightedRandomSampler:
        return np.flatnonzero(sampler.weights)
    if kind in (SequentialSampler, RandomSampler):
        return np.arange(len(sampler.data_source))
    if kind is DistributedSampler:
        return np.arange(len(sampler.dataset))
    if kind in (list, tuple, range, np.ndarray, torch.Tensor):
        is_flat = not len(sampler) or np.ndim(sampler[0]) == 0
        return np.array(sampler if is_flat else np.concatenate(list(sampler)), np.int64)
    return None

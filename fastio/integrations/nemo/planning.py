"""NeMo's batch sizes and mixing weights as a Loader's options."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastio.errors import SettingError
from fastio.integrations._options import Options, SplitOptions, has_budget
from fastio.integrations.nemo.sections import Section
from fastio.integrations.nemo.sources import Source

_logger = logging.getLogger("fastio")

# For the configs inside checkpoints, which leave the size of a batch open.
_DEFAULT_BATCH_SECONDS = 120


@dataclass(frozen=True)
class RowFacts:
    """A value for each of the dataset's rows."""

    seconds: NDArray[np.float64]
    tokens: NDArray[np.int64]
    source_numbers: NDArray[np.int64]


def plan_rows(
    section: Section,
    sources: Sequence[Source],
    facts: RowFacts,
    split: SplitOptions,
) -> tuple[NDArray[np.int64] | None, Options]:
    """The rows of an epoch, unless they are simply all, and the options of their Loader."""
    given, is_training = split.loader, split.is_training
    sizes = _bucket_sizes(section, sources, facts)
    counts = np.array([source.repeats for source in sources])[facts.source_numbers]
    if sizes is not None and (left_out := np.count_nonzero(sizes == 0)):
        if left_out == len(sizes):
            raise SettingError(f"{section.name}: no row fits any of bucket_duration_bins")
        _logger.warning("leaving out %d rows that fit none of bucket_duration_bins", left_out)
        counts = counts * (sizes > 0)
    rows = np.repeat(np.arange(len(counts)), counts)

    options = _worker_options(section)
    options["shuffle"] = bool(section.get("shuffle", is_training))
    options["bucket"] = None if is_training else True
    if not has_budget(given):
        sizes = None if sizes is None else sizes[rows]
        options |= _size_options(section, facts.seconds[rows], sizes, given)
    # With a budget, no batch is the incomplete one.
    options["drop_last"] = bool(section.get("drop_last")) and not has_budget(options | given)
    per_row = np.array(
        [each.share / len(each.corpus) if len(each.corpus) else 0 for each in sources]
    )
    weights = per_row[facts.source_numbers[rows]]
    is_mixed = is_training and not np.allclose(weights, weights[0], atol=0)
    if is_mixed and not given.keys() & {"weights", "balance"}:
        options |= {"weights": weights, "shuffle": True}
    return None if (counts == 1).all() else rows, options | given


def _worker_options(section: Section) -> Options:
    options: Options = {"pin_memory": bool(section.get("pin_memory")) and torch.cuda.is_available()}
    if section.get("num_workers"):
        options["num_workers"] = section.get("num_workers")
    if isinstance(section.get("seed"), int):
        options["seed"] = section.get("seed")
    return options


def _size_options(section: Section, seconds: Any, sizes: Any, given: Options) -> Options:
    if sizes is not None:
        # A row takes up a part of a batch. The half keeps rounding from costing a row.
        parts = 1 / (sizes + 0.5)
        return {"lengths": np.stack([seconds, parts], axis=1), "max_batch_tokens": 1.0}
    batch_size, budget = section.get("batch_size"), section.get("batch_duration")
    if not (batch_size or budget or given.get("batch_size")):
        budget = max(_DEFAULT_BATCH_SECONDS, float(seconds.max()))
        _logger.warning(
            "%s has neither batch_size nor batch_duration, so a batch holds up to %g s; "
            "fastio.integrations.nemo.find_budget finds the most that fits",
            *(section.name, budget),
        )
    if budget and (quadratic := section.get("quadratic_duration")):
        lengths = seconds + seconds**2 / quadratic
        return {"batch_size": batch_size, "lengths": lengths, "max_batch_length": budget}
    return {"batch_size": batch_size, "max_batch_seconds": budget}


def _bucket_sizes(section: Section, sources: Sequence[Source], facts: RowFacts) -> Any:
    """The size of each row's batches, where that depends on the row. 0 leaves a row out."""
    if sources[0].batch_size:
        return np.array([source.batch_size for source in sources])[facts.source_numbers]
    if not section.get("bucket_batch_size"):
        return None
    try:
        sizes = np.array(section.get("bucket_batch_size"), np.int64)
        bins = np.array(section.get("bucket_duration_bins", []), np.float64)
        is_valid = sizes.ndim == 1 and bins.shape in (sizes.shape, (len(sizes), 2))
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid or sizes.min() < 1:
        raise section.refusal("bucket_batch_size", "give one size for each of bucket_duration_bins")
    if bins.ndim == 1:
        return np.append(sizes, 0)[np.searchsorted(bins, facts.seconds)]

    buckets = _buckets_by_two(section, bins, facts)
    # fastio may put the rows of neighbouring buckets together, which would take the duration of
    # one and the tokens of the other. So each duration has the smallest of its sizes.
    smallest = [sizes[bins[:, 0] == seconds].min() for seconds in bins[:, 0]]
    return np.append(smallest, 0)[buckets]


def _buckets_by_two(section: Section, bins: Any, facts: RowFacts) -> Any:
    """Each row's first bucket that holds its duration and tokens, or `len(bins)`."""
    is_strict = section.get("bucketing_2d_strict_mode", True)
    own_duration = np.append(bins[:, 0], np.nan)[np.searchsorted(bins[:, 0], facts.seconds)]
    buckets = np.full(len(facts.seconds), len(bins))
    for number, (seconds, tokens) in reversed(list(enumerate(bins))):
        fits = own_duration == seconds if is_strict else facts.seconds <= seconds
        buckets[fits & (facts.tokens <= tokens)] = number
    if is_strict and isinstance(max_tps := section.get("max_tps"), list):
        if len(max_tps) != len(bins):
            raise section.refusal("max_tps", "give one value for each of bucket_duration_bins")
        buckets[facts.tokens / facts.seconds > np.append(max_tps, np.inf)[buckets]] = len(bins)
    return buckets

"""`balance=`: row weights that give each speaker, language or source its share of an epoch."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset

from fastio.errors import SettingError
from fastio.loading.speech_view import SpeechView

Shares = float | Mapping[Any, float] | Sequence[float]
Balance = str | Mapping[str, Shares]


def balanced_weights(
    dataset: Any, speech: SpeechView | None, balance: Balance
) -> NDArray[np.float64]:
    by_column = {balance: 0.0} if isinstance(balance, str) else balance
    if not isinstance(by_column, Mapping) or len(by_column) != 1:
        raise SettingError(
            "balance is one column's name, such as 'speaker', or {column: shares}; "
            f"got {balance!r}. For anything else, pass weights"
        )
    [(column, shares)] = by_column.items()
    groups = _groups(dataset, speech, column)
    counts = Counter(groups)
    share_of = _shares(column, shares, counts)
    weight_of = {group: share_of[group] / count for group, count in counts.items()}
    return np.array([weight_of[group] for group in groups], np.float64)


def _groups(dataset: Any, speech: SpeechView | None, column: str) -> list[Any]:
    """Each row's group."""
    has_column = speech and all(column in part.corpus.extra_columns for part in speech.parts)
    if column == "source" and not has_column:
        return list(_sources(dataset).tolist())
    if speech is None:
        raise SettingError(f"only a SpeechDataset has a {column!r} to balance by; pass weights")
    columns = []
    for part in speech.parts:
        corpus = part.corpus
        if column in ("speaker", "language"):
            values = corpus.speakers if column == "speaker" else corpus.languages
        else:
            values = corpus.extra_values(column, range(len(corpus)))
        if values is None:
            raise SettingError(f"cannot balance by {column}: {corpus!r} names none")
        columns.append(values)
    groups: list[Any] = speech.per_row(columns).tolist()
    if not all(group is None or isinstance(group, str | Real) for group in groups):
        raise SettingError(f"cannot balance by {column!r}, which holds more than names or numbers")
    return groups


def _sources(dataset: Any) -> NDArray[np.int64]:
    if isinstance(dataset, Subset):
        return _sources(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    if not isinstance(dataset, ConcatDataset):
        raise SettingError(
            "balancing by source needs a ConcatDataset, whose members are the sources, or a "
            "corpus with a column named 'source'"
        )
    sizes = np.diff([0, *dataset.cumulative_sizes])
    return np.repeat(np.arange(len(sizes)), sizes)


def _shares(column: str, shares: Any, counts: Mapping[Any, int]) -> Mapping[Any, float]:
    if _is_share(shares):
        if shares > 1:
            raise SettingError(f"an exponent for {column!r} must be 0 to 1, got {shares!r}")
        # Rounded, as `pow` differs between platforms and saved states hold a digest of the weights.
        return {group: float(f"{count**shares:.6g}") for group, count in counts.items()}
    if isinstance(shares, list | tuple):
        shares = dict(enumerate(shares))
    if not isinstance(shares, Mapping) or not all(map(_is_share, shares.values())):
        raise SettingError(
            f"the shares of {column!r} are an exponent, or a dict of numbers that are not "
            f"negative; got {shares!r}"
        )
    if missing := [group for group in counts if group not in shares]:
        raise SettingError(
            f"balance gives no share to the {column} {missing[0]!r}; 0 leaves it out"
        )
    if unknown := [group for group in shares if shares[group] and group not in counts]:
        raise SettingError(
            f"balance gives a share to the {column} {unknown[0]!r}, which has no row"
        )
    return shares


def _is_share(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf

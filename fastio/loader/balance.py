"""`balance=`: row weights that give each speaker, language or source its share of an epoch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.labels import place_names
from fastio.dataset import SpeechDataset
from fastio.dataset.speech_view import SpeechView
from fastio.dataset.wrappers import RowMap
from fastio.errors import SettingError

Shares = float | Mapping[Any, float] | Sequence[float]
Balance = str | Mapping[str, Shares]


@dataclass(frozen=True)
class GroupWeights:
    """Takes four bytes a row."""

    of_group: NDArray[np.float64]
    groups: NDArray[np.int32]

    def take(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return self.of_group[self.groups[rows]]


def balanced_weights(dataset: Any, speech: SpeechView | None, balance: Balance) -> GroupWeights:
    by_column = {balance: 0.0} if isinstance(balance, str) else balance
    if not isinstance(by_column, Mapping) or len(by_column) != 1:
        raise SettingError(
            "balance is one column's name, such as 'speaker', or {column: shares}; "
            f"got {balance!r}. For anything else, pass weights"
        )
    [(column, shares)] = by_column.items()
    names, groups = row_groups(dataset, speech, column)
    sizes = np.bincount(groups, minlength=len(names)).tolist()
    counts = {name: size for name, size in zip(names, sizes, strict=True) if size}
    if not all(name is None or isinstance(name, str | Real) for name in counts):
        raise _not_groups(column)
    share_of = group_shares(column, shares, counts, "balance")
    weights = [share_of[name] / counts[name] if name in counts else 0 for name in names]
    return GroupWeights(np.array(weights, np.float64), groups)


def row_groups(
    dataset: Any, speech: SpeechView | None, column: str
) -> tuple[list[Any], NDArray[np.int32]]:
    """The groups, and each row's place among them."""
    has_column = speech and all(column in part.corpus.extra_columns for part in speech.parts)
    if column == "source" and not has_column:
        sources = _sources(dataset)
        return list(range(sources.max(initial=0) + 1)), sources
    if speech is None:
        raise SettingError(f"only a SpeechDataset has a {column!r} to balance by; pass weights")
    places: dict[Any, int] = {}

    def groups_of(part: SpeechDataset) -> NDArray[np.int32]:
        corpus = part.corpus
        if column not in ("speaker", "language"):
            try:
                return place_names(corpus.extra_values(column, range(len(corpus))), places)
            except TypeError:
                raise _not_groups(column) from None
        if labels := corpus.table.speakers if column == "speaker" else corpus.table.languages:
            return place_names(labels.names, places)[np.asarray(labels.positions)]
        raise SettingError(f"cannot balance by {column}: {corpus!r} names none")

    groups = speech.column(groups_of)
    return list(places), groups


def _not_groups(column: str) -> SettingError:
    return SettingError(f"cannot balance by {column!r}, which holds more than names or numbers")


def _sources(dataset: Any) -> NDArray[np.int32]:
    sizes, numbers, members = RowMap.of(dataset, subclasses=True)
    if members is None:
        raise SettingError(
            "balancing by source needs a ConcatDataset, whose members are the sources, or a "
            "corpus with a column named 'source'"
        )
    sources = np.repeat(np.array(members, np.int32), sizes)
    return sources if numbers is None else sources[numbers]


def group_shares(
    column: str, shares: Any, counts: Mapping[Any, float], giver: str
) -> Mapping[Any, float]:
    """From an exponent on the groups' `counts`, or a dict. `column` and `giver` are for errors."""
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
            f"{giver} gives no share to the {column} {missing[0]!r}; 0 leaves it out"
        )
    if unknown := [group for group in shares if shares[group] and group not in counts]:
        raise SettingError(
            f"{giver} gives a share to the {column} {unknown[0]!r}, which has no row"
        )
    return shares


def _is_share(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf

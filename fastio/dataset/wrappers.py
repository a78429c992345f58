"""The one walk through torch's `Subset` and `ConcatDataset`."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from fastio.dataset.clip_source import ClipSource
from fastio.dataset.tokens import Rows

T = TypeVar("T")


class MixedRows(ConcatDataset[Any]):
    """The datasets of a `Mix`, laid end to end. Only the Loader's plan gives them their shares."""

    def part_name(self, member: int, row: int) -> str:
        raise NotImplementedError

    def numbered_sources(self) -> list[ClipSource]:
        """For each leaf, with the speaker and language numbers of the whole."""
        raise NotImplementedError

    def part_names(self, rows: list[int]) -> list[str]:
        ends = self.cumulative_sizes
        members = [bisect_right(ends, row) for row in rows]
        pairs = zip(members, rows, strict=True)
        return [
            self.part_name(member, row - (member and ends[member - 1])) for member, row in pairs
        ]


def fold(
    dataset: Any,
    of_leaf: Callable[[Any], T],
    of_subset: Callable[[Subset[Any], T], T],
    of_concatenation: Callable[[list[T]], T],
    *,
    subclasses: bool = False,
) -> T:
    """Combines a value for each wrapped dataset, from the inside out.

    A subclass of a wrapper may change its items, so it is a leaf unless `subclasses` is true.
    """

    def visit(node: Any) -> T:
        is_plain = (
            subclasses or type(node) in (Subset, ConcatDataset) or isinstance(node, MixedRows)
        )
        if is_plain and isinstance(node, Subset):
            return of_subset(node, visit(node.dataset))
        if is_plain and isinstance(node, ConcatDataset):
            return of_concatenation([visit(member) for member in node.datasets])
        return of_leaf(node)

    return visit(dataset)


def leaves_of(dataset: Any) -> list[Any]:
    """The wrapped datasets, each as often as it is reached."""
    return fold(
        dataset,
        lambda leaf: [leaf],
        lambda _, leaves: leaves,
        lambda members: [leaf for leaves in members for leaf in leaves],
    )


class RowMap(NamedTuple):
    """Row `i` of a dataset is number `numbers[i]` of its leaves' rows, laid end to end."""

    leaf_sizes: list[int]
    numbers: Rows | None
    """None if each row's number is its own."""
    leaf_members: list[int] | None
    """For each leaf, its member of the outermost `ConcatDataset`, if there is one."""

    @classmethod
    def of(cls, dataset: Any, *, subclasses: bool = False) -> "RowMap":
        def of_leaf(leaf: Any) -> RowMap:
            return cls([len(leaf)], None, None)

        return fold(dataset, of_leaf, _selected, _concatenated, subclasses=subclasses)

    def all_numbers(self) -> Rows:
        return np.arange(sum(self.leaf_sizes)) if self.numbers is None else self.numbers

    def leaf_of(self, numbers: Rows) -> Rows:
        return np.searchsorted(np.cumsum(self.leaf_sizes), numbers, "right")


def _selected(subset: Subset[Any], inner: RowMap) -> RowMap:
    rows = np.array(subset.indices, np.int64)
    count = sum(inner.leaf_sizes) if inner.numbers is None else len(inner.numbers)
    if len(rows) and not -count <= rows.min() <= rows.max() < count:
        raise IndexError(f"a Subset's indices are not all among its dataset's {count} rows")
    return inner._replace(numbers=rows % count if inner.numbers is None else inner.numbers[rows])


def _concatenated(members: list[RowMap]) -> RowMap:
    sizes = [size for member in members for size in member.leaf_sizes]
    of_leaves = [number for number, member in enumerate(members) for _ in member.leaf_sizes]
    if all(member.numbers is None for member in members):
        return RowMap(sizes, None, of_leaves)
    firsts = np.cumsum([0, *(sum(member.leaf_sizes) for member in members)])
    pieces = [member.all_numbers() + first for member, first in zip(members, firsts, strict=False)]
    return RowMap(sizes, np.concatenate(pieces), of_leaves)


def outline_of(dataset: Any) -> object:
    """Equal at two times only if the dataset has the same rows. It takes little memory."""

    def of_subset(subset: Subset[Any], inner: Any) -> Any:
        return hashlib.sha256(np.ascontiguousarray(subset.indices, np.int64).data).digest(), inner

    def of_leaf(leaf: Any) -> Any:
        return _Same(leaf), len(leaf)

    of_members: Callable[[list[Any]], Any] = tuple
    return fold(dataset, of_leaf, of_subset, of_members, subclasses=True)


class _Same:
    """Compares by identity. Unlike an `id`, it survives pickling."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._value is self._value

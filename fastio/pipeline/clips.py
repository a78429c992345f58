"""`Clips`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from fastio.audio.part import Part
from fastio.errors import FastioError
from fastio.pipeline.recipe import Recipe


class Clips(NamedTuple):
    """The columns of one batch's rows. They may come from several datasets."""

    recipes: list[Recipe]
    """How each row's dataset reads and transforms it."""
    parts: list[tuple[Part, ...]]
    cache_keys: list[list[int] | None]
    random_keys: list[int]
    errors: list[FastioError | None]
    """For the rows whose text or extra values are bad."""
    rows: list[int]
    """Each one's number in its dataset."""
    ids: list[str]
    texts: list[str]
    speakers: list[int]
    languages: list[int]
    tokens: list[memoryview | None]
    extras: list[dict[str, Any] | None]
    references: "Clips | None" = None
    members: list[int] | None = None
    """Each row's dataset among those of a `ConcatDataset`. None stands for 0."""

    @classmethod
    def concatenate(cls, pieces: Sequence["Clips"], order: Sequence[int]) -> "Clips":
        """Row `i` of the result is number `order[i]` of the pieces' rows, laid end to end.

        The caller sets `members` of the result.
        """
        *columns, references, _ = zip(*pieces, strict=True)
        joined = (list(chain.from_iterable(column)) for column in columns)
        ordered: list[Any] = [[column[position] for position in order] for column in joined]
        ordered.append(references[0] and cls.concatenate(references, order))
        return cls(*ordered)

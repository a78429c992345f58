"""`Clips`."""

from collections.abc import Sequence
from itertools import accumulate, chain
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
    listed: "Clips | None" = None
    """If the rows list their clips: those, as ordinary rows. Only they are then loaded."""
    clip_counts: list[int] | None = None

    def lists(self) -> "tuple[Clips, list[int]]":
        """`listed` and `clip_counts`, where an ordinary row lists just itself."""
        if self.listed is None or self.clip_counts is None:
            return self._replace(references=None, members=None), [1] * len(self.rows)
        return self.listed, self.clip_counts

    @classmethod
    def concatenate(cls, pieces: Sequence["Clips"], order: Sequence[int]) -> "Clips":
        """Row `i` of the result is number `order[i]` of the pieces' rows, laid end to end.

        The caller sets `members` of the result.
        """
        fields: dict[str, Any] = {}
        for name, column in zip(cls._fields, zip(*pieces, strict=True), strict=True):
            if name not in ("references", "members", "listed", "clip_counts") and any(column):
                joined = list(chain.from_iterable(column))
                fields[name] = [joined[position] for position in order]
        if all(references := [piece.references for piece in pieces]):
            fields["references"] = cls.concatenate(list(filter(None, references)), order)
        if any(piece.listed for piece in pieces):
            listed, counts = zip(*map(cls.lists, pieces), strict=True)
            bounds = [0, *accumulate(chain.from_iterable(counts))]
            clips = [clip for row in order for clip in range(bounds[row], bounds[row + 1])]
            fields["listed"] = cls.concatenate(listed, clips) if clips else listed[0]
            fields["clip_counts"] = [bounds[row + 1] - bounds[row] for row in order]
        return cls(**fields)

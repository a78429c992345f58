"""The saved state of a Loader over a `Mix`.

It is a sampler's state (see `fastio.batching.state`), whose `fingerprint` has only the settings,
with one more key, `mix`. Version 1 of that is a dict of JSON types:

    version   1
    steps     the length of an epoch
    windows   how many have been drawn, with the open one
    numbers   {"speaker" or "language": {name: number}}, where there are few
    parts     by name, also for those that the Mix no longer has:
        rows      how many it has
        digests   of its rows; it is the same part if any of them agrees
        blocks    a digest of the runs of rows that are shuffled, or None if single rows are
        position  the rows drawn in all its passes, with those of the open window
        seconds   their audio
        share     of the whole mix
        lead      by how many seconds of the mix it is ahead of that share
        joined    its dataset's place in the order in which speakers and languages are numbered
        labels    {"speaker" or "language": a digest of its numbers}, where `numbers` lacks some
    window    None between two windows; else the one that has been begun:
        world_size, in_order, reference_seconds   as in `MixWindow`
        batches_done   on all ranks together
        parts          {name: [its rows in the window, a digest of their measures]}
        provisional    [[a row's place in the window, [its measures]], ...], for the rows whose
                       lengths may change when a bad file is repaired
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from fastio.batching.mix_planner import Place
from fastio.batching.mix_streams import Stream
from fastio.batching.mix_windows import Formed, Mark, MixWindow
from fastio.batching.settings import checked_integer
from fastio.batching.state import reporting_damage
from fastio.batching.windows import ROW_MASK
from fastio.errors import SettingError

_VERSION = 1
WITHOUT_WINDOW = 'or set state["mix"]["window"] = None, which skips the rest of that window'


@dataclass(frozen=True)
class SavedPart:
    rows: int
    digests: list[str]
    blocks: str | None
    position: int
    seconds: float
    share: float
    lead: float
    joined: int
    labels: dict[str, str]

    def __post_init__(self) -> None:
        for name in ("rows", "position", "joined"):
            checked_integer(name, getattr(self, name), minimum=0)
        _check_numbers(self.seconds, self.share, self.lead)
        if not (isinstance(self.digests, list) and isinstance(self.labels, Mapping)):
            raise ValueError("a part's digests are not a list, or its labels not a dict")


@dataclass(frozen=True)
class SavedWindow:
    world_size: int
    in_order: bool
    reference_seconds: float
    batches_done: int
    parts: dict[str, list[Any]]
    provisional: list[list[Any]]

    def __post_init__(self) -> None:
        checked_integer("world_size", self.world_size, minimum=1)
        checked_integer("batches_done", self.batches_done, minimum=1)
        _check_numbers(self.reference_seconds)
        rows = sum(checked_integer("rows", rows, minimum=1) for rows, _ in self.parts.values())
        for place, measures in self.provisional:
            _check_numbers(*measures)
            if checked_integer("a row's place", place, minimum=0) >= rows:
                raise ValueError(f"its window has no row {place}")

    @classmethod
    def of(
        cls, place: Place, formed: Formed, names: Sequence[str], failed_rows: Sequence[int]
    ) -> "SavedWindow":
        window = place.window
        assert window is not None
        may_change = formed.is_guessed
        if len(failed_rows):
            may_change = may_change | np.isin(formed.drawn & ROW_MASK, failed_rows)
        provisional = [
            [at, formed.measures[:, at].tolist()] for at in np.flatnonzero(may_change).tolist()
        ]
        return cls(
            window.world_size,
            window.is_in_order,
            window.reference_seconds,
            place.batches_done,
            stretches_of(formed, names),
            provisional,
        )


@dataclass(frozen=True)
class SavedMix:
    steps: int
    windows: int
    numbers: dict[str, dict[str, int]]
    parts: dict[str, SavedPart]
    window: SavedWindow | None

    def __post_init__(self) -> None:
        checked_integer("steps", self.steps, minimum=1)
        checked_integer("windows", self.windows, minimum=0)
        for number in (each for numbers in self.numbers.values() for each in numbers.values()):
            checked_integer("a speaker's or language's number", number, minimum=0)
        for name, (rows, _) in self.window.parts.items() if self.window else ():
            if rows > self.parts[name].position:
                raise ValueError(f"its window has more rows than the part {name!r} has given")

    @classmethod
    def read(cls, state: Mapping[str, Any]) -> "SavedMix":
        if not isinstance(saved := state.get("mix"), Mapping):
            raise SettingError("this Loader is over a Mix, but the saved state is not")
        if saved.get("version") != _VERSION:
            raise SettingError(
                f"the saved Mix has version {saved.get('version')!r}, and this release reads "
                f"version {_VERSION}; upgrade fastio"
            )
        with reporting_damage():
            parts = {name: SavedPart(**each) for name, each in dict(saved["parts"]).items()}
            window = None if saved["window"] is None else SavedWindow(**saved["window"])
            return cls(saved["steps"], saved["windows"], dict(saved["numbers"]), parts, window)

    def written(self) -> dict[str, Any]:
        return {"version": _VERSION, **asdict(self)}

    def place_of(self, streams: Sequence[Stream]) -> Place:
        """Parts that it does not know begin with their first row."""
        parts = {stream.part.name: stream.part for stream in streams}

        def column(key: str) -> Any:
            return np.array([getattr(self.parts.get(name), key, 0) for name in parts], np.float64)

        has_same_shares = column("share").tolist() == [part.share for part in parts.values()]
        positions = column("position").astype(np.int64)
        mark = Mark(self.windows, positions, column("seconds"), column("lead") * has_same_shares)
        if (saved := self.window) is None:
            return Place(mark)
        for name in sorted(saved.parts.keys() - parts.keys()):
            raise SettingError(
                f"the saved state is within a window that has rows of the part {name!r}, which "
                f"this Mix lacks. Keep that part, with a share of 0, {WITHOUT_WINDOW}",
                kind="changed",
            )
        counts = np.array([saved.parts[name][0] if name in saved.parts else 0 for name in parts])
        window = MixWindow(
            positions - counts,
            mark,
            saved.world_size,
            saved.in_order,
            saved.reference_seconds,
            {place: list(measures) for place, measures in saved.provisional},
        )
        return Place(mark, window, saved.batches_done)


def stretches_of(formed: Formed, names: Sequence[str]) -> dict[str, list[Any]]:
    counts = np.bincount(formed.parts, minlength=len(names))
    pieces = np.split(formed.measures, np.cumsum(counts)[:-1], axis=1)
    return {
        name: [each.shape[1], digest_of(each)]
        for name, each in zip(names, pieces, strict=True)
        if each.size
    }


def digest_of(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()[:8]


def _check_numbers(*values: Any) -> None:
    for value in values:
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(f"it has {value!r} where a number belongs")

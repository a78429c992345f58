"""A position in training, and its saved form.

Version 1 is a dict of JSON types:

    version      1
    seed         the sampler's seed
    epoch        the epoch to go on with
    progress     [[world size, steps done], ...] in that epoch; a pair for each change of world size
    fingerprint  the settings by name, the number of rows, and digests of lengths and weights;
                 `pack` is among the settings only if it is true
    provisional  [[row, length], ...], only if there are any: the lengths that repairing a bad file
                 may change. The digest is checked, and the epoch is finished, with these in place.
    ending       only if the epoch before `epoch` had given its last batch, but its iterator had not
                 yet said so: "in loop", or "left" if it had been dropped. See `Position.ending`.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fastio.batching.ordering import Floats
from fastio.batching.settings import Settings, checked_integer, checked_limit
from fastio.errors import SettingError

_VERSION = 1
_DIGESTS = ("lengths", "weights")


@dataclass(frozen=True)
class Position:
    epoch: int
    progress: tuple[tuple[int, int], ...] = ()
    """(world size, steps done), oldest first. Each shards what the one before it left."""
    saved_lengths: tuple[tuple[int, float], ...] = ()
    """(row, length) where this epoch was begun with other lengths than the rows have now."""
    ending: Literal["in loop", "left"] | None = None
    """Given if nothing is left of this epoch, but the program may not have counted it yet.

    Its pass is empty. That pass comes next after "in loop", and after "left" only if it is named.
    """

    def after(self, steps: int, world_size: int) -> "Position":
        if steps == 0:
            return self
        earlier, done = self.under(world_size)
        return replace(self, progress=(*earlier, (world_size, done + steps)))

    def under(self, world_size: int) -> tuple[tuple[tuple[int, int], ...], int]:
        """The progress before this world size took over, and the steps done since."""
        if self.progress and self.progress[-1][0] == world_size:
            return self.progress[:-1], self.progress[-1][1]
        return self.progress, 0


def fingerprint_of(lengths: Floats, weights: Floats | None, settings: Settings) -> dict[str, Any]:
    return {
        "rows": lengths.shape[1],
        "lengths": _digest(lengths),
        "weights": None if weights is None else _digest(weights),
        **settings.by_name(),
    }


def _digest(values: Floats) -> str:
    return hashlib.sha256(np.ascontiguousarray(values.ravel(), "<f8").data).hexdigest()[:32]


def write_state(
    seed: int, position: Position, fingerprint: Mapping[str, Any], provisional: Mapping[int, float]
) -> dict[str, Any]:
    state = {
        "version": _VERSION,
        "seed": seed,
        "epoch": position.epoch + bool(position.ending),
        "progress": [list(pair) for pair in position.progress],
        "fingerprint": dict(fingerprint),
    }
    if provisional:
        state["provisional"] = [list(pair) for pair in sorted(provisional.items())]
    if position.ending:
        state["ending"] = position.ending
    return state


def read_state(state: Mapping[str, Any]) -> tuple[int, Position]:
    """The seed and position in `state`."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise SettingError("this is not a state from fastio's state_dict(): it has no 'version'")
    if state["version"] != _VERSION:
        raise SettingError(
            f"the saved state has version {state['version']!r}, and this release reads version "
            f"{_VERSION}; upgrade fastio"
        )
    with reporting_damage():
        seed = checked_integer("seed", state["seed"])
        progress = tuple(
            (
                checked_integer("a world size", world_size, minimum=1),
                checked_integer("a step count", steps, minimum=1),
            )
            for world_size, steps in state["progress"]
        )
        lengths = tuple(
            (
                checked_integer("a row", row, minimum=0),
                checked_limit("a length", length or None) or 0.0,
            )
            for row, length in state.get("provisional", ())
        )
        if (ending := state.get("ending")) not in (None, "in loop", "left"):
            raise ValueError(f"its ending is {ending!r}")
        epoch = checked_integer("epoch", state["epoch"], minimum=bool(ending)) - bool(ending)
        return seed, Position(epoch, progress, lengths, ending)


def check_fingerprint(
    state: Mapping[str, Any], fingerprint: Mapping[str, Any], *, remedy: str | None = None
) -> None:
    """Refuses a state that was saved with other lengths, weights or settings."""
    fingerprint = {"pack": False, **fingerprint}
    with reporting_damage():
        given = {"pack": False, **state["fingerprint"]}
        saved = {name: given[name] for name in fingerprint}
    differences = [
        f"the {name} differ" if name in _DIGESTS else f"{name} was {saved[name]!r} and is {now!r}"
        for name, now in fingerprint.items()
        if saved[name] != now
    ]
    if differences:
        afresh = f"or call set_epoch({state['epoch']}) instead to start that epoch afresh"
        raise SettingError(
            f"the saved state belongs to other data or settings: {'; '.join(differences)}. "
            f"Restore them, {remedy or afresh}",
            kind="changed",
        )


@contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise SettingError(f"the saved state is damaged: it lacks {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise SettingError(f"the saved state is damaged: {error}") from error

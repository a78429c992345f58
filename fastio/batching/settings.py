"""Checks the sampler's arguments."""

import math
import numbers
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastio.batching.budget import Budget
from fastio.batching.ordering import MAX_ROWS, Floats
from fastio.errors import SettingError

_MAX_LENGTH = float(np.finfo(np.float32).max)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """With the lengths, weights, seed, epoch and world size, these decide every batch."""

    budget: Budget
    shuffle: bool
    bucket: bool
    drop_last: bool
    uneven: str

    def __post_init__(self) -> None:
        if not any(asdict(self.budget).values()):
            raise SettingError(
                "nothing limits a batch; give batch_size, max_batch_length, max_batch_tokens "
                "or max_batch_cost"
            )
        if self.uneven not in ("fill", "allow"):
            raise SettingError(f"uneven must be 'fill' or 'allow', got {self.uneven!r}")
        if self.drop_last and not self.budget.fixed_size:
            raise SettingError(
                "drop_last=True cannot be honoured with a budget, since batches then have no full "
                "size; remove it (ranks get equal step counts without it)"
            )

    def by_name(self) -> dict[str, Any]:
        named = asdict(self)
        return {**named.pop("budget"), **named, **({"pack": True} if self.budget.packs else {})}


def checked_integer(name: str, value: object, *, minimum: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise SettingError(f"{name} must be an integer, got {value!r}")
    if minimum is not None and int(value) < minimum:
        raise SettingError(f"{name} must be at least {minimum}, got {value!r}")
    return int(value)


def checked_limit(name: str, value: object) -> float | None:
    if value is None:
        return None
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < (limit := float(value)) < math.inf):  # type: ignore[arg-type]
        raise SettingError(f"{name} must be a positive, finite number or None, got {value!r}")
    return limit


def checked_lengths(lengths: ArrayLike, budget: Budget) -> Floats:
    """A copy of `lengths` as `[columns, rows]`."""
    array = _numbers("lengths", lengths, maximum=_MAX_LENGTH)
    if array.ndim != 1 and array.shape[1:] != (2,):
        raise SettingError(f"lengths must have the shape [N] or [N, 2], got {list(array.shape)}")
    if len(array) >= MAX_ROWS:
        raise SettingError(f"lengths has {len(array):,} rows; the limit is {MAX_ROWS - 1:,}")
    if budget.max_batch_cost and array.ndim == 1 and len(array):
        raise SettingError("max_batch_cost needs two lengths for each row, [N, 2]; got [N]")
    return np.ascontiguousarray(np.atleast_2d(array.T))


def checked_weights(weights: ArrayLike, row_count: int, settings: Settings) -> Floats:
    array = _numbers("weights", weights, maximum=float(np.finfo(np.float64).max))
    if array.shape != (row_count,):
        raise SettingError(
            f"weights must have one number for each of the {row_count} rows, "
            f"got the shape {list(array.shape)}"
        )
    if not array.any():
        raise SettingError("weights leave no row to draw; at least one must be positive")
    if not settings.shuffle:
        raise SettingError("weights draw rows at random, so they need shuffle=True")
    return array


def _numbers(name: str, values: ArrayLike, *, maximum: float) -> Floats:
    try:
        given = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SettingError(f"{name} must be an array of numbers: {error}") from error
    if given.dtype.kind not in "biuf" or given.ndim == 0:
        raise SettingError(
            f"{name} must be an array of numbers, got {type(values).__name__} "
            f"with the shape {list(given.shape)} and dtype {given.dtype}"
        )
    array: Floats = np.add(given, 0.0, dtype=np.float64)  # a copy in which -0.0 is 0.0
    if not (valid := (array >= 0) & (array <= maximum)).all():
        row = int(np.argwhere(~valid)[0, 0])
        raise SettingError(
            f"{name} must be finite and not negative, but row {row} has {array[row].tolist()}"
        )
    return array

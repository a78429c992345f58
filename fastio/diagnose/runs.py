"""Reads logs into columns. A log may be growing still, or cut off in the middle of a line."""

import glob
import json
import math
import re
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio.diagnose.log import MAGIC, VERSION, LogError

Floats = NDArray[np.float64]

_STAGE = "stage_seconds/"
_MAX_LINE_BYTES = 1 << 20
_MAX_START_GAP_SECONDS = 1800  # Ranks further apart than this time out in torch.distributed.
_HEADER_NUMBERS = (
    "started",
    "rank",
    "world_size",
    "cores",
    "local_ranks",
    "workers",
    "batch_size",
    "dataset_rows",
    "epoch_steps",
)


class Epoch(NamedTuple):
    steps: slice
    started: float
    ended: float
    """NaN if the epoch is still going, or the run was killed in it."""
    closing_seconds: float


@dataclass(frozen=True)
class Run:
    """One rank's steps, epoch after epoch."""

    header: Mapping[str, Any]
    columns: Mapping[str, Floats]
    epochs: list[Epoch]
    first_ids: Mapping[int, str]
    parts: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """For a Mix, each part's latest hours and passes."""

    def __len__(self) -> int:
        return self.epochs[-1].steps.stop if self.epochs else 0

    def __getitem__(self, name: str) -> Floats:
        """NaN for each step that lacks the field."""
        return self.columns[name] if name in self.columns else np.full(len(self), math.nan)

    @property
    def rank(self) -> int:
        return int(self.header.get("rank") or 0)

    @property
    def seconds(self) -> float:
        """In its steps and the waits for them."""
        return float(np.nansum(self["wait_seconds"]) + np.nansum(self["step_seconds"]))

    @property
    def uses_cache(self) -> bool:
        return bool(np.nansum(self["cache_hits"]) + np.nansum(self["cache_misses"]))

    @property
    def stages(self) -> dict[str, Floats]:
        return {
            name.removeprefix(_STAGE): np.nan_to_num(seconds)
            for name, seconds in self.columns.items()
            if name.startswith(_STAGE)
        }


@dataclass(frozen=True)
class Log:
    ranks: list[Run]
    """The chosen run on each rank that has steps."""
    others: list[Run]
    """The other runs in the first file."""
    number: int
    """The chosen run's place among all of those, from 1."""
    damaged_lines: int


def read_log(path: Path, *, number: int | None = None, run_id: str | None = None) -> Log:
    """A run, by default the one that took the most time, with the same from the other ranks."""
    files = [_read_file(each) for each in [path, *_rank_files(path)]]
    damaged_lines = sum(damaged for _, damaged in files)
    for runs, _ in files:
        if number is not None and runs and not 1 <= number <= len(runs):
            raise LogError(f"{path} has {len(runs)} run(s), so there is no run {number}")
        matches = [
            place for place, run in enumerate(runs, 1) if run_id in (None, run.header["run"])
        ]
        if matches:
            number = number or max(reversed(matches), key=lambda place: runs[place - 1].seconds)
            chosen = runs[number - 1]
            peers = [_peer(chosen, other) for other, _ in files if other is not runs]
            ranks = sorted([chosen, *filter(None, peers)], key=lambda run: run.rank)
            return Log(ranks, runs[: number - 1] + runs[number:], number, damaged_lines)
    return Log([], [], 0, damaged_lines)


def _rank_files(path: Path) -> list[Path]:
    pattern = rf"{re.escape(path.stem)}\.rank[0-9]+{re.escape(path.suffix)}"
    found = path.parent.glob(f"{glob.escape(path.stem)}.rank*")
    return sorted(each for each in found if re.fullmatch(pattern, each.name))


def _peer(run: Run, candidates: list[Run]) -> Run | None:
    """The same run on another rank: the nearest in time, if it is near enough to be no other."""
    alike = [
        other
        for other in candidates
        if other.rank != run.rank
        and all(other.header.get(key) == run.header.get(key) for key in ("world_size", "loader"))
    ]

    def distance(other: Run) -> float:
        return float(abs((other.header.get("started") or 0) - (run.header.get("started") or 0)))

    nearest = min(alike, key=distance, default=None)
    return nearest if nearest and distance(nearest) < _MAX_START_GAP_SECONDS else None


@dataclass
class _Pass:
    started: float = math.nan
    ended: float = math.nan
    closing_seconds: float = 0.0
    steps: int = 0
    columns: dict[str, "array[float]"] = field(default_factory=dict)
    first_ids: dict[int, str] = field(default_factory=dict)
    parts: dict[str, dict[str, float]] = field(default_factory=dict)

    def add(self, step: dict[str, Any]) -> None:
        for stage, seconds in step.pop("stage_seconds", {}).items():
            step[_STAGE + stage] = seconds
        if isinstance(name := step.get("first_id"), str):
            self.first_ids[self.steps] = name
        for name, value in step.items():
            if _is_amount(value):
                if name not in self.columns:
                    self.columns[name] = array("d")
                column = self.columns[name]
                if len(column) < self.steps:
                    column.extend([math.nan] * (self.steps - len(column)))
                column.append(value)
        self.steps += 1


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e30


def _read_file(path: Path) -> tuple[list[Run], int]:
    headers: dict[str, dict[str, Any]] = {}
    passes: dict[str, dict[int, _Pass]] = {}
    damaged_lines = 0
    try:
        with open(path, "rb") as file:
            if not MAGIC.startswith(file.read(len(MAGIC)).partition(b"\n")[0]):
                raise LogError(f"{path}, line 1: this is not a log of fastio.monitor")
            file.seek(0)
            for line_number, line in enumerate(
                iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1
            ):
                try:
                    _take(json.loads(line), headers, passes, f"{path}, line {line_number}")
                except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                    damaged_lines += line.endswith(b"\n")  # Or it is being written just now.
    except OSError as error:
        raise LogError(f"{path}: {error.strerror or error}") from None
    runs = [_joined(header, [*passes[name].values()]) for name, header in headers.items()]
    return [run for run in runs if len(run)], damaged_lines


def _take(
    record: dict[str, Any],
    headers: dict[str, dict[str, Any]],
    passes: dict[str, dict[int, _Pass]],
    place: str,
) -> None:
    kind = record["type"]
    if kind == "step":
        passes[record["run"]][record.pop("pass")].add(record)
    elif kind == "epoch":
        epoch = passes[record["run"]][record["pass"]]
        if not (_is_amount(record["ended"]) and _is_amount(record["closing_seconds"])):
            raise ValueError(place)
        epoch.ended, epoch.closing_seconds = record["ended"], record["closing_seconds"]
    elif kind == "mix":
        parts = record["parts"]
        if not all(_is_amount(each[key]) for each in parts.values() for key in ("hours", "passes")):
            raise ValueError(place)
        passes[record["run"]][record["pass"]].parts = parts
    elif kind == "run":
        if record["version"] > VERSION:
            raise LogError(
                f"{place}: the log has version {record['version']}, and this fastio reads up to "
                f"{VERSION}; upgrade fastio"
            )
        if not all(_is_amount(record.get(name) or 0) for name in _HEADER_NUMBERS):
            raise ValueError(place)
        passes.setdefault(record["run"], {})[record["pass"]] = _Pass(float(record["started"]))
        headers.setdefault(record["run"], record)


def _joined(header: dict[str, Any], passes: list[_Pass]) -> Run:
    passes = [each for each in passes if each.steps]
    total = sum(each.steps for each in passes)
    names = dict.fromkeys(name for each in passes for name in each.columns)
    columns = {name: np.full(total, math.nan) for name in names}
    epochs, first_ids, start = [], {}, 0
    for each in passes:
        for name, values in each.columns.items():
            columns[name][start : start + len(values)] = values
        first_ids.update({start + step: name for step, name in each.first_ids.items()})
        steps = slice(start, start + each.steps)
        epochs.append(Epoch(steps, each.started, each.ended, each.closing_seconds))
        start = steps.stop
    return Run(header, columns, epochs, first_ids, passes[-1].parts if passes else {})

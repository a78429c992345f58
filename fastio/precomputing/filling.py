"""Computes rows into a folder, on threads or as Ray tasks."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastio._util.ray import cluster
from fastio._util.threads import ordered_map
from fastio.cache import layout
from fastio.cache.stores import Stores
from fastio.dataset import SpeechDataset
from fastio.dataset.row_cache import RowCache
from fastio.errors import CacheError, FastioError, SettingError
from fastio.precomputing.request import Rows
from fastio.precomputing.stored_outputs import CacheFiller

T = TypeVar("T")

_CHUNK_ROWS = 8
_MAX_TASK_ROWS = 20_000


class Outcome(NamedTuple):
    rows: int
    failures: dict[int, FastioError]


Outcomes = Generator[Outcome, None, None]


class Work(Protocol):
    """Something that is stored for each row. It is pickled for Ray's tasks."""

    dataset: SpeechDataset
    stores: Stores
    runs_a_model: bool

    def lacks(self, rows: Rows) -> NDArray[np.bool_]: ...

    def size_bytes(self, rows: Rows) -> int: ...

    def fill(self, rows: Rows, threads: int) -> Outcomes: ...


def cache_of(dataset: SpeechDataset) -> RowCache:
    assert dataset.clip_source.cache is not None
    return dataset.clip_source.cache


class AudioWork:
    """The audio and features that a dataset's cache keeps."""

    runs_a_model = False

    def __init__(self, dataset: SpeechDataset) -> None:
        self.dataset, self._cache = dataset, cache_of(dataset)
        self.stores = self._cache.stores
        assert dataset.clip_source.recipe.cache is not None
        self.settings = dataset.clip_source.recipe.cache.settings
        """A row is done once it has an entry in each of these stores."""

    def lacks(self, rows: Rows) -> NDArray[np.bool_]:
        return ~self._cache.has_whole_rows(self.settings)[rows]

    def size_bytes(self, rows: Rows) -> int:
        keys = self._cache.keys[rows]
        sizes = [self.stores[each].lengths(keys, in_bytes=True) for each in self.settings]
        return int(np.maximum(sizes, 0).sum())

    def sample_counts(self) -> Rows:
        """For all rows; -1 for one that is missing."""
        return self.stores[self.settings[0]].lengths(self._cache.keys)

    def fill(self, rows: Rows, threads: int) -> Outcomes:
        fill = CacheFiller(self.dataset.clip_source).fill

        def outcome_of(chunk: list[int]) -> Outcome:
            return Outcome(len(chunk), fill(chunk))

        for outcome in in_chunks(self.dataset, rows, _CHUNK_ROWS, outcome_of, threads):
            self.stores.require_written()
            yield outcome


def in_chunks(
    dataset: SpeechDataset,
    rows: Rows,
    chunk_rows: int,
    function: Callable[[list[int]], T],
    threads: int,
) -> Generator[T, None, None]:
    """Maps chunks of rows on threads, while the files of later ones are fetched."""
    source = dataset.clip_source

    def chunks() -> Iterator[list[int]]:
        for start in range(0, len(rows), chunk_rows):
            chunk = rows[start : start + chunk_rows].tolist()
            if source.sources.requests:
                source.prefetch_files(chunk)
            yield chunk

    ahead = (4 * _CHUNK_ROWS * threads + 2 * source.sources.requests) // chunk_rows
    return ordered_map(function, chunks(), threads, "precompute", ahead=max(ahead, 2))


def fill_on_ray(work: Work, rows: Rows, threads: int, address: str) -> Outcomes:
    with cluster(address, "precomputing") as ray:
        yield from _fill_on(ray, work, rows, threads)


def _fill_on(ray: Any, work: Work, rows: Rows, threads: int) -> Outcomes:
    waiting = []
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cores = [node.get("CPU", 0) for node in nodes]
        if 0 < max(cores) < threads:
            raise SettingError(f"jobs={threads} is for each task, but no Ray node has that many")
        # Ray hides the GPUs from a task that asks for none.
        gpus = int(sum(node.get("GPU", 0) for node in nodes)) if work.runs_a_model else 0
        count = max(gpus or int(sum(cores)) // threads, math.ceil(len(rows) / _MAX_TASK_ROWS), 1)
        task = ray.remote(num_cpus=threads, num_gpus=min(gpus, 1))(_ray_task)
        shared, shards = ray.put(work), np.array_split(rows, count)
        waiting = [task.remote(shared, shard, threads) for shard in shards if len(shard)]
        while waiting:
            [finished], waiting = ray.wait(waiting)
            outcome = ray.get(finished)
            if isinstance(outcome, FastioError):
                raise outcome
            yield outcome
    finally:
        for unfinished in waiting:
            ray.cancel(unfinished)


def _ray_task(work: Work, rows: Rows, threads: int) -> Outcome | FastioError:
    """An error is returned, since Ray would bury a raised one in its own traceback."""
    stores = work.stores
    if not (stores.folder and (stores.folder / layout.MARKER).exists()):
        return CacheError(f"a Ray node cannot see {stores.folder}; all nodes must share it")
    failures: dict[int, FastioError] = {}
    try:
        for outcome in work.fill(rows, threads):
            failures |= outcome.failures
        work.dataset.release_buffers()
        stores.finish_writing()
        stores.require_written()
    except FastioError as error:
        return error
    return Outcome(len(rows), failures)

"""Computes rows into a dataset's cache, on threads or as Ray tasks."""

import math
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._util.ray import cluster
from fastio._util.threads import ordered_map
from fastio.cache import layout
from fastio.dataset import SpeechDataset
from fastio.dataset.row_cache import RowCache
from fastio.errors import CacheError, FastioError, SettingError
from fastio.precomputing.stored_outputs import CacheFiller

RowNumbers = NDArray[np.int64]

_CHUNK_ROWS = 8
_MAX_TASK_ROWS = 20_000


class Outcome(NamedTuple):
    rows: int
    failures: dict[int, FastioError]


Outcomes = Generator[Outcome, None, None]


def cache_of(dataset: SpeechDataset) -> RowCache:
    assert dataset.clip_source.cache is not None
    return dataset.clip_source.cache


def fill_on_threads(dataset: SpeechDataset, rows: RowNumbers, threads: int) -> Outcomes:
    source = dataset.clip_source
    fill = CacheFiller(source).fill
    stores = cache_of(dataset).stores

    def chunks() -> Iterator[list[int]]:
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS].tolist()
            if source.sources.requests:
                source.prefetch_files(chunk)
            yield chunk

    def outcome_of(chunk: list[int]) -> Outcome:
        return Outcome(len(chunk), fill(chunk))

    ahead = 4 * threads + 2 * source.sources.requests // _CHUNK_ROWS
    for outcome in ordered_map(outcome_of, chunks(), threads, "precompute", ahead=ahead):
        stores.require_written()
        yield outcome


def fill_on_ray(dataset: SpeechDataset, rows: RowNumbers, threads: int, address: str) -> Outcomes:
    with cluster(address, "precomputing") as ray:
        yield from _fill_on(ray, dataset, rows, threads)


def _fill_on(ray: Any, dataset: SpeechDataset, rows: RowNumbers, threads: int) -> Outcomes:
    waiting = []
    try:
        cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        if 0 < max(cores) < threads:
            raise SettingError(f"jobs={threads} is for each task, but no Ray node has that many")
        count = max(int(sum(cores)) // threads, math.ceil(len(rows) / _MAX_TASK_ROWS), 1)
        task, shared = ray.remote(num_cpus=threads)(_ray_task), ray.put(dataset)
        shards = np.array_split(rows, count)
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


def _ray_task(dataset: SpeechDataset, rows: RowNumbers, threads: int) -> Outcome | FastioError:
    """An error is returned, since Ray would bury a raised one in its own traceback."""
    stores = cache_of(dataset).stores
    if not (stores.folder and (stores.folder / layout.MARKER).exists()):
        return CacheError(f"a Ray node cannot see {stores.folder}; all nodes must share it")
    failures: dict[int, FastioError] = {}
    try:
        for outcome in fill_on_threads(dataset, rows, threads):
            failures |= outcome.failures
        dataset.release_buffers()
        stores.require_written()
    except FastioError as error:
        return error
    return Outcome(len(rows), failures)

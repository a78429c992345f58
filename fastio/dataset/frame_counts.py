"""The `KEY_lens` that clips will have in a batch, known before any is decoded.

A manifest's durations are rounded, so the native job opens each clip as it would for a batch.
"""

import os
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.atomic import locked
from fastio._util.progress import progress_bar
from fastio._util.threads import ordered_map
from fastio.audio import decoders
from fastio.corpus.table.table import PLAYBACK, Table
from fastio.dataset.clip_source import ClipSource
from fastio.features.torch_batch import frame_counts
from fastio.pipeline import Outputs
from fastio.pipeline.host import Host, known_resamplers
from fastio.storage.fetched import name_of, versions_of_sources
from fastio.storage.memo import Memo, row_keys

Counts = NDArray[np.int64]
Words = NDArray[np.uint64]

UNREADABLE = -1

# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 8
_TASK_CLIPS = 32
_TASK_FILES = 2048
_STEP_CLIPS = 1 << 18
_SPAN_COLUMNS = ("offset", "duration", "channel", "start_byte", "size_bytes", *PLAYBACK)
_ODD = np.uint64(0x9E3779B97F4A7C15)


def longest_lens(source: ClipSource) -> dict[str, Counts]:
    """By `KEY_lens`, for each of `corpus.clips`: at its slowest speed, or UNREADABLE."""
    if not source.declared.audio_keys:
        return {}
    outputs, count = source.outputs, len(source.corpus.clips)
    if outputs.segment and outputs.segment.is_filled:
        at_rates = [outputs.segment.samples * rate // outputs.rates[0] for rate in outputs.rates]
        samples = np.tile(at_rates, (count, 1))
    else:
        samples = _sample_counts(source)
        samples = np.floor(samples * outputs.chain.longest_stretch + 1e-6).astype(np.int64)
    is_unreadable = samples[:, 0] < 1
    return {
        f"{key}_lens": np.where(is_unreadable, UNREADABLE, lens_of(outputs, key, samples).clip(0))
        for key in sorted(outputs.audio_keys)
    }


def lens_of(outputs: Outputs, key: str, samples: Counts) -> Counts:
    """From samples `[..., rates]`."""
    if key in outputs.waveforms:
        return samples[..., outputs.rates.index(outputs.waveforms[key])]
    features = outputs.features.get(key) or outputs.tracks[key].like
    return frame_counts(features, samples[..., outputs.rates.index(features.sample_rate)])[0]


def _sample_counts(source: ClipSource) -> Counts:
    """`[clips, rates]`, and 0 for a bad clip. Later starts open only what has changed."""
    outputs, table = source.outputs, source.corpus.clips.table
    if not len(table):
        return np.zeros((0, len(outputs.rates)), np.int64)
    ways = [(rate, outputs.resampler_at(rate)) for rate in outputs.rates]
    cut = outputs.segment and outputs.segment.samples
    settings = [table.roots[0].folder, ways, outputs.has_chosen_rate, cut, version("fastio")]
    memo = Memo.of("sample-counts-v1", repr(settings))
    fields = [(str(rate), "<i8") for rate in outputs.rates]
    declared = replace(outputs, tokens=None, extras={}, timed={}, reference=None)
    bare = replace(source, declared=declared, tokens=None, references=None).of_clips()
    decoders.configure()
    keys = _memo_keys(table)
    with (
        progress_bar("Counting frames", len(table)) as advance,
        locked(memo.path.with_suffix(".counting")),  # One rank opens the clips for all.
        memo.rows(keys, fields) as (found, is_known),
    ):
        clips = np.flatnonzero(~is_known)
        advance(len(table) - len(clips))
        tasks = [clips[at : at + _TASK_CLIPS].tolist() for at in range(0, len(clips), _TASK_CLIPS)]
        results = ordered_map(partial(_measure, bare), tasks, _THREADS, "frames")
        for counts, task in zip(results, tasks, strict=True):
            for (name, _), at_rate in zip(fields, counts, strict=True):
                found[name][task] = at_rate
            is_known[task] = counts[0] > 0
            advance(len(task))
    return np.stack([found[name] for name, _ in fields], axis=1)


def _memo_keys(table: Table) -> Words:
    """`[clips, 2]`: a hash of which samples each plays, and of its files' versions; 0 for none."""
    steps = np.split(np.arange(len(table)), range(_STEP_CLIPS, len(table), _STEP_CLIPS))
    keys = np.concatenate([_own_keys(table, rows) for rows in steps])
    if (parts := table.parts) and len(parts.clips):
        of_parts, bounds = _memo_keys(parts.clips), np.asarray(parts.bounds)
        rows = np.flatnonzero(np.diff(bounds))
        keys[rows] = np.add.reduceat(_mixed(of_parts, of_parts[:, :1]), bounds[rows])
        keys[rows, 1] *= np.logical_and.reduceat(of_parts[:, 1] != 0, bounds[rows])
    return keys


def _own_keys(table: Table, rows: Counts) -> Words:
    roots = table.values("root", rows)
    keys = np.zeros((len(rows), 2), np.uint64)
    is_file = np.array([root.fetcher is None for root in table.roots])[roots]
    if is_file.any():  # The usual case, which needs no `Part` for each.
        prefixes = [os.fsencode(root.prefix) for root in table.roots]
        paths, numbers = table.paths.take(rows[is_file]), roots[is_file]
        data, bounds = paths.data, paths.bounds

        def hashes(first: int) -> Words:
            own = numbers[first : first + _TASK_FILES]
            return _core.hash_files(prefixes, own, data, bounds[first:])

        tasks = range(0, len(numbers), _TASK_FILES)
        keys[is_file] = np.concatenate([*ordered_map(hashes, tasks, _THREADS, "versions")])
    if others := rows[~is_file].tolist():
        sources = [parts[0].source for parts in table.pick_parts(others)]
        named = zip(map(name_of, sources), versions_of_sources(sources), strict=True)
        keys[~is_file] = row_keys(named)
    for name in _SPAN_COLUMNS:
        numbers = np.nan_to_num(table.values(name, rows), nan=-1).astype(np.float64)
        keys[:, 0] = _mixed(keys[:, 0], numbers.view(np.uint64))
    return keys


def _mixed(hashes: Words, words: Words) -> Words:
    product = (hashes * _ODD + words) * _ODD
    return np.asarray(product ^ product >> np.uint64(29))


def _measure(source: ClipSource, numbers: list[int]) -> Counts:
    """`[rates, clips]`."""
    recipe, count = source.recipe, len(numbers)
    host = Host(source.clips(numbers, [0] * count), None)
    natives = [recipe.native] * count
    job = _core.BatchJob([], natives, count, host, [*known_resamplers], _core.RowQueue(0))
    host.find_audio(job, range(count))
    job.run(only_opens=True)
    branches = range(len(recipe.outputs.rates))
    counts = np.array([job.sample_counts([*range(count)], branch) for branch in branches])
    counts[:, [*host.failures, *job.failures()]] = 0
    return counts

"""The `KEY_lens` that clips will have in a batch, known before any is decoded.

A manifest's durations are rounded, so the native job opens each clip as it would for a batch.
"""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from fastio import _core
from fastio._util.progress import progress_bar
from fastio._util.threads import ordered_map
from fastio.audio import decoders
from fastio.corpus.table.table import Table
from fastio.dataset.clip_source import ClipSource
from fastio.features.torch_batch import frame_counts
from fastio.pipeline import Clips, Outputs
from fastio.pipeline.host import Host, known_resamplers
from fastio.storage.fetched import name_of, versions_of_sources
from fastio.storage.memo import Memo, row_keys

Counts = NDArray[np.int64]

UNREADABLE = -1

# The time goes in waiting for storage, so this is not tied to the number of cores.
_THREADS = 8
_TASK_CLIPS = 32
_STEP_CLIPS = 1 << 16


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
    decoders.configure()
    with (
        progress_bar("Counting frames", len(table)) as advance,
        memo.rows(_memo_keys(table), fields) as (found, is_known),
    ):
        clips = np.flatnonzero(~is_known)
        advance(len(table) - len(clips))
        tasks = [clips[at : at + _TASK_CLIPS].tolist() for at in range(0, len(clips), _TASK_CLIPS)]
        results = ordered_map(partial(_measure, source), tasks, _THREADS, "frames")
        for counts, task in zip(results, tasks, strict=True):
            for (name, _), at_rate in zip(fields, counts, strict=True):
                found[name][task] = at_rate
            is_known[task] = counts[0] > 0
            advance(len(task))
    return np.stack([found[name] for name, _ in fields], axis=1)


def _memo_keys(table: Table) -> NDArray[np.uint64]:
    keys = np.empty((len(table), 2), np.uint64)
    for start in range(0, len(table), _STEP_CLIPS):
        clips = table.pick_parts(range(len(table))[start : start + _STEP_CLIPS])
        versions = iter(versions_of_sources([part.source for clip in clips for part in clip]))
        named = []
        for clip in clips:
            own = [next(versions) or "" for _ in clip]
            name = "".join([f"{name_of(part.source)}{part[1:]}" for part in clip])
            named.append((name, "".join(own) if all(own) else None))
        keys[start : start + _STEP_CLIPS] = row_keys(named)
    return keys


def _measure(source: ClipSource, numbers: Sequence[int]) -> Counts:
    """`[rates, clips]`."""
    recipe, count, cache = source.recipe, len(numbers), source.cache
    keys = cache.keys_of(numbers) if cache else [None] * count
    parts = source.corpus.clips.table.pick_parts(numbers)
    host = Host(Clips([recipe] * count, parts, keys, [], [], [*numbers], *[[]] * 6), None)
    natives = [recipe.native] * count
    job = _core.BatchJob([], natives, count, host, [*known_resamplers], _core.RowQueue(0))
    host.find_audio(job, range(count))
    job.run(only_opens=True)
    branches = range(len(recipe.outputs.rates))
    counts = np.array([job.sample_counts([*range(count)], branch) for branch in branches])
    counts[:, [*host.failures, *job.failures()]] = 0
    return counts

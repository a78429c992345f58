"""The mean and standard deviation of a dataset's outputs, with which models normalise them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio._util.threads import ordered_map
from fastio.dataset.clip_source import ClipSource
from fastio.errors import FastioError, SettingError
from fastio.pipeline import Batch, Clips, Outputs, Pipeline, Recipe

_CHUNK_ROWS = 8

Moments = NDArray[np.float64]
"""`[3, bins]`: the count, the sum and the sum of squares."""


class Statistics(NamedTuple):
    mean: float | list[float]
    std: float | list[float]


def statistics_of(
    source: ClipSource, keys: str | Iterable[str], per_bin: bool
) -> dict[str, Statistics]:
    named = [keys] if isinstance(keys, str) else list(keys)
    outputs = _whole_outputs(source, named)
    pipeline = Pipeline(outputs)
    recipe = Recipe(outputs, source.sources, source.recipe.cache, source.limits)
    source = replace(source, references=None, reference_rows=None)

    def chunks() -> Iterator[list[int]]:
        every = range(len(source.corpus))
        for first in every[::_CHUNK_ROWS]:
            rows = list(every[first : first + _CHUNK_ROWS])
            if source.sources.requests:
                source.prefetch_files(rows)
            yield rows

    def with_recipe(clips: Clips) -> Clips:
        listed = clips.listed and with_recipe(clips.listed)
        return clips._replace(recipes=[recipe] * len(clips.recipes), listed=listed)

    def measure(rows: list[int]) -> tuple[int, dict[int, FastioError], dict[str, Moments]]:
        clips = source.clips(rows, [0] * len(rows))
        batch = pipeline.run(with_recipe(clips))
        failures = {rows[position]: error for position, error in sorted(batch.failures.items())}
        return len(rows), failures, {key: _moments(batch, key) for key in named if batch.values}

    totals: dict[str, Any] = dict.fromkeys(named, np.zeros((3, 1)))
    threads = usable_cores()
    ahead = 2 * threads + 2 * source.sources.requests // _CHUNK_ROWS
    results = ordered_map(measure, chunks(), threads, "statistics", ahead=ahead)
    try:
        with progress_bar("Measuring", len(source.corpus)) as advance:
            for count, failures, moments in results:
                source.report_failures(count, failures, is_substitute=False)
                totals |= {key: totals[key] + each for key, each in moments.items()}
                advance(count)
    finally:
        results.close()
        source.release_buffers()
    return {
        key: _finished(key, total, per_bin and key in outputs.features)
        for key, total in totals.items()
    }


def _whole_outputs(source: ClipSource, keys: list[str]) -> Outputs:
    """Of clips that are neither cut nor randomly transformed."""
    own = source.outputs
    known = [*own.audio_keys, *own.extras]
    for key in keys:
        if key not in known:
            raise SettingError(f"statistics takes some of the keys {known}, got {key!r}")
    # A cache serves a clip only if it is asked for all that it keeps.
    kept = own.audio_keys if source.cache else keys
    return replace(
        own.keeping(kept),
        waveforms={key: rate for key, rate in own.waveforms.items() if key in kept},
        extras={key: axis for key, axis in own.extras.items() if key in keys},
        chain=own.chain.fixed_part(),
        lists_clips=own.lists_clips,
        fills_cache=own.loads_audio,
    )


def _moments(batch: Batch, key: str) -> Moments:
    if isinstance(batch.values[key], list):
        raise SettingError(f"statistics needs numbers, but {key!r} has {batch.values[key][0]!r}")
    values = batch.values[key].numpy()
    if key in batch.paddings:
        rows = np.moveaxis(values, batch.paddings[key].axis, 1)
        lengths = batch.values[f"{key}_lens"].tolist()
        pieces = [row[:length] for row, length in zip(rows, lengths, strict=True)]
    else:
        pieces = [values]
    if not pieces:  # None of these rows lists a clip.
        return np.zeros((3, 1))
    moments = np.zeros((3, int(np.prod(pieces[0].shape[1:]))))
    for piece in pieces:
        frames = piece.reshape(len(piece), moments.shape[1]).astype(np.float64)
        moments[0] += np.count_nonzero(frames, 0) if key == "pitch" else len(frames)
        moments[1] += frames.sum(0)
        moments[2] += np.einsum("fb,fb->b", frames, frames)
    return moments


def _finished(key: str, total: Moments, per_bin: bool) -> Statistics:
    counts, sums, squares = total if per_bin else total.sum(1)
    if not np.all(counts):
        raise FastioError(f"no row has a value of {key!r}, so it has no statistics")
    mean = sums / counts
    return Statistics(mean.tolist(), np.sqrt(np.maximum(squares / counts - mean**2, 0)).tolist())

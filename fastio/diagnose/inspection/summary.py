"""Everything that `fastio inspect` finds, as JSON types."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.batching import BucketSampler
from fastio.batching.settings import checked_limit
from fastio.corpus import Corpus
from fastio.corpus.table.clip_lists import reduce_by_row
from fastio.diagnose.inspection.clip_lists import epoch_of_lists, faults_of_clips
from fastio.diagnose.inspection.clips import measure_clips
from fastio.diagnose.inspection.faults import KINDS, count_letters, find_faults
from fastio.diagnose.inspection.statistics import FeatureStatistics
from fastio.diagnose.inspection.tokens import inspect_tokens
from fastio.diagnose.inspection.tracks import inspect_tracks
from fastio.limits import Limits
from fastio.storage.remote import shown

FORMAT_VERSION = 1

_MAX_BINS = 12
_DEFAULT_BATCH_SIZE = 32


def inspect_corpus(
    corpus: Corpus,
    *,
    batch_size: int | None,
    max_batch_seconds: float | None,
    limits: Limits,
    threads: int,
    tokenizer: Any = None,
    features: str | None = None,
) -> dict[str, Any]:
    """docs/inspect.md describes the result."""
    if checked_limit("--max-batch-seconds", max_batch_seconds) is None:
        batch_size = batch_size or _DEFAULT_BATCH_SIZE
    statistics = FeatureStatistics(features) if features else None
    tokens, faults = (None, []) if tokenizer is None else inspect_tokens(corpus, tokenizer)
    audio, counts = corpus.clips, corpus.clip_counts
    clips = measure_clips(audio, limits, threads, statistics)
    is_readable = np.isfinite(clips.measures["seconds"])
    readable = clips.measures[is_readable]
    letters = count_letters(corpus)
    row_seconds = reduce_by_row(np.add, clips.measures["seconds"], counts)
    tracks, late = inspect_tracks(corpus.table, row_seconds)
    if audio is corpus:
        faults += find_faults(corpus, clips, letters) + late
    else:
        faults += faults_of_clips(corpus, clips)
    faults.sort(key=lambda fault: (fault.row, KINDS.index(fault.kind)))
    kinds = Counter(fault.kind for fault in faults)
    seconds = readable["seconds"]
    # A Loader plans from the stated durations, and pads to the real ones.
    planned = np.where(np.isfinite(stated := audio.durations[is_readable]), stated, seconds)
    epoch = partial(_epoch, planned, seconds)
    if audio is not corpus:
        epoch = partial(epoch_of_lists, clips.measures["seconds"], counts)
    return {
        "version": FORMAT_VERSION,
        "rows": len(corpus),
        "clips": len(audio),
        "filtered_rows": corpus.filtered_rows,
        "columns": [use._asdict() for use in corpus.table.provenance.columns],
        "audio_folders": audio.table.audio_folders() if len(audio) else [],
        "readable_rows": int(np.isfinite(row_seconds).sum()),
        "hours": float(seconds.sum()) / 3600,
        "has_transcripts": letters is not None,
        "durations": _durations(seconds) if len(seconds) else None,
        "sample_rates": _counts(readable["sample_rate"]),
        "channels": _counts(readable["channels"]),
        "speakers": _shares(corpus, "speaker", row_seconds),
        "languages": _shares(corpus, "language", row_seconds),
        "speaker_map": corpus.speaker_map,
        "language_map": corpus.language_map,
        "tracks": tracks,
        "batching": _batching(epoch, batch_size, max_batch_seconds) if seconds.any() else None,
        "tokens": tokens,
        "features": statistics and statistics.result(),
        "fault_counts": {kind: kinds[kind] for kind in KINDS},
        "faults": [
            {
                **fault._asdict(),
                "id": row.id,
                "path": shown(fault.path or row.path),
                "text": row.text,
            }
            for fault in faults
            for row in [corpus[fault.row]]
        ],
    }


def _counts(values: NDArray[Any]) -> dict[str, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return {str(distinct[place]): int(counts[place]) for place in np.argsort(-counts)}


def _shares(corpus: Corpus, field: str, seconds: NDArray[np.float64]) -> dict[str, Any]:
    """Rows and hours of each speaker or language, most hours first."""
    shares: dict[str, dict[str, float]] = {}
    for row, hours in zip(corpus, np.nan_to_num(seconds) / 3600, strict=True):
        if name := getattr(row, field):
            share = shares.setdefault(name, {"rows": 0, "hours": 0.0})
            share["rows"] += 1
            share["hours"] += float(hours)
    return dict(sorted(shares.items(), key=lambda named: -named[1]["hours"]))


def _durations(seconds: NDArray[np.float64]) -> dict[str, Any]:
    # The last bin takes whatever lies beyond, so that one long recording does not flatten the rest.
    top = max(float(np.quantile(seconds, 0.99, method="lower")), 0.1)
    power = 10.0 ** math.floor(math.log10(top / _MAX_BINS))
    width = next(step * power for step in (1, 2, 5, 10, 20) if top / (step * power) < _MAX_BINS)
    edges = [round(number * width, 6) for number in range(int(top / width) + 2)]
    if seconds.max() > edges[-1]:
        edges.append(float(seconds.max()))
    counts, _ = np.histogram(seconds, edges)
    return {
        "min_seconds": float(seconds.min()),
        "median_seconds": float(np.median(seconds)),
        "max_seconds": float(seconds.max()),
        "histogram": [
            {"from_seconds": start, "to_seconds": end, "rows": int(count)}
            for start, end, count in zip(edges, edges[1:], counts, strict=False)
        ],
    }


def _epoch(
    planned: NDArray[np.float64], seconds: NDArray[np.float64], bucket: bool, **limits: Any
) -> dict[str, Any]:
    plan = BucketSampler(planned, **limits, bucket=bucket, world_size=1).plan(0)
    padded = np.fromiter((len(rows) * seconds[rows].max() for rows in plan), float, len(plan))
    return {
        "steps": len(plan),
        "padding": max(float(1 - seconds.sum() / padded.sum()), 0.0),
        "mean_rows": len(seconds) / len(plan),
        "largest_batch_seconds": float(padded.max()),
    }


def _batching(
    epoch: Callable[..., dict[str, Any]], batch_size: int | None, max_batch_seconds: float | None
) -> dict[str, Any]:
    limits = {"batch_size": batch_size, "max_batch_length": max_batch_seconds}
    return {
        "batch_size": batch_size,
        "max_batch_seconds": max_batch_seconds,
        "bucketed": epoch(True, **limits),
        "random": epoch(False, **limits),
    }

"""Rows of no clip or several. The native job takes their clips as if each were a row."""

from collections.abc import Callable

import numpy as np
import torch

from fastio.features import Features
from fastio.features.torch_batch import padded_width
from fastio.pipeline.batch import Batch, BatchFacts
from fastio.pipeline.clips import Clips
from fastio.pipeline.outputs import Outputs


def audio_of_lists(clips: Clips, outputs: Outputs, audio_of: Callable[[Clips], Batch]) -> Batch:
    """The audio keys of the good rows, from a function that builds those of ordinary rows."""
    listed, counts = clips.lists()
    row_of = [row for row, count in enumerate(counts) for _ in range(count)]
    errors = [*enumerate(clips.errors), *zip(row_of, listed.errors, strict=True)]
    failures = {row: error for row, error in reversed(errors) if error}
    while True:
        errors_now = [failures.get(row) for row in row_of]
        if all(errors_now):
            batch = _without_clips(outputs)
            break
        batch = audio_of(listed._replace(errors=errors_now))
        for clip in sorted(batch.failures):
            failures.setdefault(row_of[clip], batch.failures[clip])
        # A bad clip takes its row's good ones with it, which changes the batch's shape.
        if len(batch.failures) == sum(counts[row] for row in failures):
            break
    kept = [row for row in range(len(counts)) if row not in failures]
    batch.facts.rows, batch.facts.skipped_rows = len(kept), len(failures)
    return batch._replace(
        values=batch.values if kept else {},
        random_keys=[clips.random_keys[row] for row in kept],
        failures=failures,
        clip_counts=[counts[row] for row in kept],
        clip_keys=frozenset(batch.values),
        clip_random_keys=batch.random_keys,
    )


def shape_without_clips(features: Features) -> tuple[int, ...]:
    width = padded_width(features, features.fixed_length) if features.fixed_length else 0
    if not features.n_fft:
        return 0, width
    return (0, width, features.bins) if features.time_major else (0, features.bins, width)


def _without_clips(outputs: Outputs) -> Batch:
    batch = Batch({}, outputs.audio_paddings(), {}, [], {}, BatchFacts())
    for key in batch.paddings:
        features = outputs.features.get(key)
        dtype = outputs.shape.feature_dtype if features else None
        shape = shape_without_clips(features) if features else (0, 0)
        batch.values[key] = torch.empty(shape, dtype=dtype or torch.float32, device="cpu")
        batch.values[f"{key}_lens"] = torch.from_numpy(np.zeros(0, np.int64))
        batch.extents[key] = []
    for key in ("start_seconds", "speed") if outputs.has_origin else ():
        batch.values[key] = torch.from_numpy(np.zeros(0))
    return batch

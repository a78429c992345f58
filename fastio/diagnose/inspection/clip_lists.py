"""What `fastio inspect` reports otherwise where rows list their clips."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.batching import BucketSampler
from fastio.batching.clip_budget import ClipBudget
from fastio.batching.planner import WholePlanner
from fastio.batching.settings import Settings
from fastio.corpus import Corpus
from fastio.corpus.table.clip_lists import reduce_by_row
from fastio.diagnose.inspection.clips import Clips
from fastio.diagnose.inspection.faults import Fault, find_faults


def faults_of_clips(corpus: Corpus, clips: Clips) -> list[Fault]:
    """Of the audio alone, since an answer need not be as long as what was heard."""
    rows = np.repeat(np.arange(len(corpus)), corpus.clip_counts)
    return [
        fault._replace(row=int(rows[fault.row]), path=corpus.clips[fault.row].path)
        for fault in find_faults(corpus.clips, clips, None)
    ]


def epoch_of_lists(
    clip_seconds: NDArray[np.float64], counts: NDArray[np.int64], bucket: bool, **limits: Any
) -> dict[str, Any]:
    """As a Loader would plan the readable rows."""
    longest, in_all = (reduce_by_row(f, clip_seconds, counts) for f in (np.maximum, np.add))
    counts, longest, in_all = (each[np.isfinite(in_all)] for each in (counts, longest, in_all))
    planned = np.where(counts > 0, longest, np.nanmedian(clip_seconds))
    own = np.maximum(counts, 1) * planned
    if limits["max_batch_length"]:
        budget = ClipBudget(**limits, max_batch_tokens=None, max_batch_cost=None)
        settings = Settings(
            budget=budget, shuffle=True, bucket=bucket, drop_last=False, uneven="fill"
        )
        planner = WholePlanner(np.stack([own, counts, planned, own]), None, settings)
        plan = BucketSampler.from_planner(planner, world_size=1).plan(0)
    else:
        plan = BucketSampler(own, **limits, bucket=bucket, world_size=1).plan(0)
    padded = np.array([counts[rows].sum() * longest[rows].max() for rows in plan])
    return {
        "steps": len(plan),
        "padding": max(float(1 - in_all.sum() / padded.sum()), 0.0) if padded.any() else 0.0,
        "mean_rows": len(counts) / max(len(plan), 1),
        "largest_batch_seconds": float(padded.max(initial=0)),
    }

"""Turns lengths into batches. Nothing here knows of audio.

Saved states name a position, not the rows, so every later release must plan the same batches:
use only integer arithmetic, correctly rounded float operations, running sums (`np.sum` may
reorder) and sorts without ties. A change to any plan needs a new state version beside the old.
"""

from fastio.batching.epoch import EpochPlan, Request
from fastio.batching.sampler import BucketSampler

__all__ = ["BucketSampler", "EpochPlan", "Request"]

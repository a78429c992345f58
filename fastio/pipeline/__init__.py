"""From the clips of one batch to its tensors, in one native call. Nothing here knows a corpus."""

from fastio.pipeline.batch import Batch, BatchFacts, Padding
from fastio.pipeline.clips import Clips
from fastio.pipeline.outputs import Outputs
from fastio.pipeline.pipeline import Pipeline
from fastio.pipeline.recipe import Recipe

__all__ = ["Batch", "BatchFacts", "Clips", "Outputs", "Padding", "Pipeline", "Recipe"]

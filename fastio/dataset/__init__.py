"""From a corpus's rows to built batches."""

from fastio.dataset.collation import collate
from fastio.dataset.dataset import SpeechDataset
from fastio.dataset.references import Reference

__all__ = ["Reference", "SpeechDataset", "collate"]

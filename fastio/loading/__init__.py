"""From a corpus to delivered batches."""

from fastio.loading.collation import collate
from fastio.loading.dataset import SpeechDataset
from fastio.loading.loader import Loader
from fastio.loading.references import Reference

__all__ = ["Loader", "Reference", "SpeechDataset", "collate"]

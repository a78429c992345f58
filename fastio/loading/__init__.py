"""From a corpus to delivered batches."""

from fastio.loading.collation import collate
from fastio.loading.dataset import SpeechDataset
from fastio.loading.loader import Loader

__all__ = ["Loader", "SpeechDataset", "collate"]

"""Manifests and corpus folders, read into one columnar table."""

from fastio.corpus.corpus import Corpus
from fastio.corpus.table.table import Rows
from fastio.corpus.table.utterance import Utterance

__all__ = ["Corpus", "Rows", "Utterance"]

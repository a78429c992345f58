"""Manifests and corpus folders, read into one columnar table."""

from fastio.corpus.corpus import Corpus
from fastio.corpus.table import Rows
from fastio.corpus.utterance import Utterance

__all__ = ["Corpus", "Rows", "Utterance"]

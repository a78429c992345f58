"""Transcripts to token ids: cleaners, espeak-ng, vocabularies and the token cache."""

from fastio.text.characters import Characters
from fastio.text.vocabulary import Vocabulary

__all__ = ["Characters", "Vocabulary"]

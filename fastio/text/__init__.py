"""Transcripts to token ids: cleaners, espeak-ng, vocabularies and the token cache."""

from fastio.text.base import Tokenizer
from fastio.text.characters import Characters
from fastio.text.phonemes import Phonemes
from fastio.text.row_tokenizer import RowTokenizer
from fastio.text.sentence_piece import SentencePiece
from fastio.text.vocabulary import Vocabulary

__all__ = ["Characters", "Phonemes", "RowTokenizer", "SentencePiece", "Tokenizer", "Vocabulary"]

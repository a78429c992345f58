"""Training on several corpora, each with its share of the audio."""

from fastio.loader.mix.mix import Mix

__all__ = ["Mix"]

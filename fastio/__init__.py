"""Fast, exact data loading for speech training. Names load on first use, as torch is slow to."""

import importlib
from typing import TYPE_CHECKING, Any

from fastio._util import first_use
from fastio.errors import FastioError
from fastio.limits import Limits

if TYPE_CHECKING:
    from fastio.audio.load import load
    from fastio.batching import BucketSampler
    from fastio.cache.options import Cache
    from fastio.corpus import Corpus
    from fastio.dataset import Reference, SpeechDataset, collate
    from fastio.diagnose.budget import find_budget
    from fastio.diagnose.recording import monitor
    from fastio.features import Features
    from fastio.features.prosody import Energy, Pitch
    from fastio.loader import Loader
    from fastio.loader.mix import Mix
    from fastio.precomputing.cached import cached
    from fastio.precomputing.precompute import precompute
    from fastio.storage.durations import durations
    from fastio.text import Characters, Phonemes, RowTokenizer, SentencePiece

_MODULE_OF_NAME: dict[str, str] = {
    "BucketSampler": "fastio.batching",
    "Cache": "fastio.cache.options",
    "Characters": "fastio.text",
    "Corpus": "fastio.corpus",
    "Energy": "fastio.features.prosody",
    "Features": "fastio.features",
    "Loader": "fastio.loader",
    "Mix": "fastio.loader.mix",
    "Phonemes": "fastio.text",
    "Pitch": "fastio.features.prosody",
    "Reference": "fastio.dataset",
    "RowTokenizer": "fastio.text",
    "SentencePiece": "fastio.text",
    "SpeechDataset": "fastio.dataset",
    "cached": "fastio.precomputing.cached",
    "collate": "fastio.dataset",
    "durations": "fastio.storage.durations",
    "find_budget": "fastio.diagnose.budget",
    "load": "fastio.audio.load",
    "monitor": "fastio.diagnose.recording",
    "precompute": "fastio.precomputing.precompute",
}

_SUBMODULES = ("augment", "compat", "errors", "integrations")

__all__ = [
    "BucketSampler",
    "Cache",
    "Characters",
    "Corpus",
    "Energy",
    "FastioError",
    "Features",
    "Limits",
    "Loader",
    "Mix",
    "Phonemes",
    "Pitch",
    "Reference",
    "RowTokenizer",
    "SentencePiece",
    "SpeechDataset",
    "cached",
    "collate",
    "durations",
    "find_budget",
    "load",
    "monitor",
    "precompute",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"fastio.{name}")
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module 'fastio' has no attribute {name!r}")
    value = getattr(importlib.import_module(_MODULE_OF_NAME[name]), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


def _wrap_trainers() -> None:
    from fastio.integrations._patches import install

    install()


first_use.LISTENERS.append(_wrap_trainers)

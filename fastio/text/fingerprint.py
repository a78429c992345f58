"""Tells whether a tokenizer will give the ids that it gave at an earlier start."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastio.text.base import Tokenizer, why_not_text
from fastio.text.foreign import ForeignTokenizer
from fastio.text.identity import digest
from fastio.text.symbols import FUNCTION


def fingerprint_of(tokenizer: Any, texts: Sequence[str], languages: Sequence[str]) -> str | None:
    """A digest of its settings, and of its ids for a sample of the texts.

    None where the user's own code takes part, since nothing tells whether that has changed.
    """
    if hasattr(tokenizer, "feature_extractor") and hasattr(tokenizer, "tokenizer"):
        tokenizer = tokenizer.tokenizer
    if (settings := _settings(tokenizer)) is None:
        return None
    encoder = tokenizer if isinstance(tokenizer, Tokenizer) else ForeignTokenizer(tokenizer)
    sample = encoder._encode(["" if why_not_text(text) else text for text in texts], languages)
    kind = type(tokenizer).__qualname__
    return digest([version("fastio"), kind, settings, sample.pad_id, sample.ids.tolist()])


def _settings(tokenizer: Any) -> Any:
    package = type(tokenizer).__module__.partition(".")[0]
    if package == "fastio":
        settings = tokenizer._settings()
        return None if settings.get("cleaner") == FUNCTION else settings
    if package == "tokenizers":
        return tokenizer.to_str()
    if package == "transformers":
        rules = getattr(tokenizer, "backend_tokenizer", None)
        options = json.dumps(tokenizer.init_kwargs, sort_keys=True, default=str)
        return [version(package), options, rules.to_str() if rules else tokenizer.get_vocab()]
    if package == "nemo" and hasattr(getattr(tokenizer, "tokenizer", None), "piece_size"):
        return tokenizer.tokenizer.serialized_model_proto().hex()
    return None

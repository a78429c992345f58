"""Tells whether two tokenizers give their ids the same meaning."""

import hashlib
import json
from pathlib import Path
from typing import Any

from fastio.errors import SettingError
from fastio.text.saved import read_tokenizer


def identity_of(tokenizer: Any) -> str | None:
    """Equal for two tokenizers if each id means the same in both. None for a plain function."""
    if hasattr(tokenizer, "feature_extractor") and hasattr(tokenizer, "tokenizer"):
        tokenizer = tokenizer.tokenizer
    if isinstance(identity := getattr(tokenizer, "identity", None), str):
        return identity
    return digest(tokenizer.get_vocab()) if hasattr(tokenizer, "get_vocab") else None


def identity_of_file(path: Path) -> str | None:
    """That of a saved tokenizer, without what it needs to run. None if there is none."""
    try:
        settings = read_tokenizer(path)[1]
        return digest(settings.get("model") or settings["vocabulary"]["symbols"])
    except (SettingError, LookupError, TypeError):
        return None


def digest(meanings: object) -> str:
    """Cleaners and languages are no part of it: they choose ids, and do not define them."""
    return hashlib.sha256(json.dumps(meanings, sort_keys=True).encode()).hexdigest()[:32]

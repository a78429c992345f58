"""The file that `save` writes. It is one JSON object in UTF-8:

{"format": "fastio-tokenizer", "version": 3, "kind": <class name>, "settings": {<its arguments>}}

In version 1, `on_unknown` is "warn" unless the caller chose "raise". Version 3 adds `separator`
to `Characters`, and to `Phonemes` `espeak_rules`, a hash of espeak-ng's dictionaries.
"""

import json
from pathlib import Path
from typing import Any

from fastio._util.atomic import replacing
from fastio.errors import SettingError

_FORMAT = "fastio-tokenizer"
_VERSION = 3


def write_tokenizer(path: Path, kind: str, settings: dict[str, Any]) -> None:
    document = {"format": _FORMAT, "version": _VERSION, "kind": kind, "settings": settings}
    content = (json.dumps(document, ensure_ascii=False, indent=1) + "\n").encode()
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise SettingError(f"cannot save the tokenizer as {path}: {error.strerror}") from error


def read_tokenizer(path: Path) -> tuple[str, dict[str, Any]]:
    document = read_json_object(path)
    kind, settings = document.get("kind"), document.get("settings")
    if document.get("format") != _FORMAT:
        raise SettingError(f"{path} is not a tokenizer that fastio saved")
    if (version := document.get("version")) not in (1, 2, _VERSION):
        raise SettingError(f"{path} has format version {version!r}; upgrade fastio to read it")
    if not (isinstance(kind, str) and isinstance(settings, dict)):
        raise SettingError(f"{path} is damaged: it lacks its kind or its settings")
    if version == 1 and settings.get("on_unknown") == "warn":
        settings["on_unknown"] = "checkpoint"  # The same ids, unless most of a row would go.
    return kind, settings


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise SettingError(f"{path} must hold a JSON object, not a {type(document).__name__}")
    return document

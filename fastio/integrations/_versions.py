"""Refuses a release of a trainer that lacks something that fastio relies on."""

from importlib import metadata
from typing import Any

from fastio.errors import SettingError

# docs/trainers.md states the same.
SUPPORTED = {
    "accelerate": "1.3 to 1.16",
    "coqui-tts": "0.28",
    "coqui-tts-trainer": "0.4",
    "lightning": "2.4 to 2.6",
    "nemo-toolkit": "3.0",
    "transformers": "4.52 to 5.27",
}


def require_hooks(package: str, owner: Any, *names: str) -> None:
    """Checks that `owner`, a module, class or object of `package`, has these attributes."""
    for name in names:
        if not hasattr(owner, name):
            try:
                release = f"{package} {metadata.version(package)}"
            except metadata.PackageNotFoundError:
                release = f"this release of {package}"
            raise SettingError(
                f"{release} has no {getattr(owner, '__name__', type(owner).__name__)}.{name}, "
                f"which fastio needs to train on the right rows; install {package} "
                f"{SUPPORTED[package]}"
            )

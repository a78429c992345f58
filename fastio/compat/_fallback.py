"""Passes what fastio does not do itself to the installed torchaudio."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from fastio._util.threads import late_import
from fastio.errors import FastioError


class NotProvidedError(FastioError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""


def from_torchaudio(name: str, what: str = "") -> Any:
    """The object with this dotted name. `what` says which use of it fastio lacks."""
    lacks = f"fastio.compat does not provide {what or name}"
    try:
        with late_import:
            torchaudio = importlib.import_module("torchaudio")
    except (ImportError, OSError, RuntimeError) as error:  # The last two: built for another torch.
        raise NotProvidedError(
            f"{lacks}, and torchaudio cannot be imported ({error}); run: pip install torchaudio"
        ) from None
    try:
        with late_import:
            return pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        raise NotProvidedError(
            f"{lacks}, and torchaudio {torchaudio.__version__} has no {name}; if 2.8 has it, "
            "run: pip install torch==2.8.0 torchaudio==2.8.0"
        ) from None


def forwarding(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for the twin of this module of torchaudio."""

    def attribute(name: str) -> Any:
        if name.startswith("__") or not name.isidentifier():  # Tools probe modules for these.
            raise AttributeError(name)
        return from_torchaudio(f"{module}.{name}")

    return attribute

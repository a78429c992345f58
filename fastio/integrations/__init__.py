"""fastio under other libraries' trainers. Each module is imported on first use."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("coqui", "hf", "nemo"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")

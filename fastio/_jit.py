"""Compiles Numba kernels. Import this, and modules of kernels, only when one is needed."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from fastio._system import user_cache_folder
from fastio.errors import FastioWarning

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets them vectorise. Unlike full fast-math, it keeps NaN and infinity.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}


def kernel(function: Function) -> Function:
    """Runs without the GIL, and is compiled once for each machine."""
    settings: Any = numba.config
    chosen = settings.CACHE_DIR
    # Numba tries its own setting, the package's folder and the home folder before it gives up.
    for folder in (chosen, str(user_cache_folder() / "numba")):
        settings.CACHE_DIR = folder
        try:
            return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
        except RuntimeError:
            continue
        finally:
            settings.CACHE_DIR = chosen
    warnings.warn(
        "no cache folder is writable, so every run compiles fastio's kernels anew; "
        "set FASTIO_CACHE_DIR to one that is",
        FastioWarning,
        stacklevel=1,
    )
    return cast(Function, numba.njit(**_OPTIONS)(function))

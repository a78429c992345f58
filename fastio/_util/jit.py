"""Compiles Numba kernels. Import this, and modules of kernels, only when one is needed."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

from fastio._util.system import user_cache_folder
from fastio.errors import FastioWarning

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets them vectorise. Unlike full fast-math, it keeps NaN and infinity.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Runs without the GIL, and is compiled once for each machine."""
    return cast(Function, _cached(partial(numba.njit, nogil=True, **_OPTIONS), function))


def callback(function: Callable[..., None], signature: str) -> Any:
    """A C function for native code to call, at `.address` for as long as the result lives."""
    return _cached(partial(numba.cfunc, signature, **_OPTIONS), function)


def _cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    settings: Any = numba.config
    chosen = settings.CACHE_DIR
    # Numba tries its own setting, the package's folder and the home folder before it gives up.
    for folder in (chosen, str(user_cache_folder() / "numba")):
        settings.CACHE_DIR = folder
        try:
            return compiler(cache=True)(function)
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
    return compiler()(function)

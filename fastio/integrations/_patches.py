"""Wraps the few functions through which trainers would lose a Loader's rows.

Trainers do not tell a loader who is using it. So once a sampler or a monitor exists, each function
is wrapped, at once or when its module is imported. Every wrapper passes other loaders through
untouched. This module imports nothing slow.
"""

import importlib
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import update_wrapper
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from fastio.errors import FastioWarning

_LIGHTNING = {
    "loops.fit_loop": {"_FitLoop._load_combined_loader_states": "_lightning.load_loader_states"},
    "strategies.deepspeed": {"DeepSpeedStrategy.init_deepspeed": "_lightning.init_deepspeed"},
    "trainer.connectors.data_connector": {
        "_DataConnector._prepare_dataloader": "_lightning.prepare_dataloader"
    },
}
_FABRIC = {"Fabric.setup_dataloaders": "_lightning.setup_dataloaders"}

# For each module: the functions to wrap, and their wrappers in this package.
_PATCHES = {
    "accelerate.accelerator": {
        "Accelerator.gather_for_metrics": "_accelerate.gather_for_metrics",
        "Accelerator.prepare": "_accelerate.prepare",
        "Accelerator.prepare_data_loader": "_accelerate.prepare_data_loader",
    },
    "accelerate.data_loader": {
        "BatchSamplerShard.__init__": "_accelerate.shard_batch_sampler",
        "skip_first_batches": "_accelerate.skip_first_batches",
    },
    "transformers.trainer": {"Trainer.set_initial_training_values": "_transformers.count_steps"},
    "transformers.trainer_callback": {"CallbackHandler.on_train_begin": "_transformers.begin"},
    "lightning.fabric.fabric": _FABRIC,
    "lightning_fabric.fabric": _FABRIC,
    **{
        f"{package}.{module}": functions
        for package in ("lightning.pytorch", "pytorch_lightning")
        for module, functions in _LIGHTNING.items()
    },
}


class _PatchingFinder:
    """Finds a module as the other finders would, and patches it once it has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                _patch(name, module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


_FINDER = _PatchingFinder()
_lock = threading.RLock()


def install() -> None:
    """Calling it again wraps nothing twice."""
    with _lock:
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
    for name in _PATCHES:
        if sys.modules.get(name):
            _patch(name, importlib.import_module(name))  # It waits for another thread's import.


def _patch(module_name: str, module: ModuleType) -> None:
    for path, wrapper in _PATCHES[module_name].items():
        kind, _, name = path.rpartition(".")
        owner = getattr(module, kind, None) if kind else module
        with _lock:
            if not callable(function := getattr(owner, name, None)):
                warnings.warn(
                    f"this release has no {module_name}.{path}, which fastio wraps to keep rows "
                    "from being lost; docs/trainers.md lists the supported releases",
                    FastioWarning,
                    stacklevel=1,
                )
            elif not hasattr(function, "_is_wrapped_by_fastio"):
                setattr(owner, name, _wrapped(function, wrapper))


def _wrapped(function: Any, wrapper: str) -> Callable[..., Any]:
    """Changes the function itself where it can, since the program may hold it already.

    It does after `from accelerate import skip_first_batches`. And in
    `fabric.setup_dataloaders(Loader(...))`, Python finds the method before it makes the Loader.
    """
    module, _, name = wrapper.partition(".")
    is_plain = isinstance(function, FunctionType) and not function.__closure__
    original = _copy_of(function) if is_plain else function

    def call(*args: Any, **kwargs: Any) -> Any:
        wrap = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return wrap(original, *args, **kwargs)

    if is_plain:
        function.__code__, function.__defaults__ = _forward.__code__, None
        function.__kwdefaults__ = {"_fastio_call": call}
    wrapped = update_wrapper(function if is_plain else call, original)
    vars(wrapped)["_is_wrapped_by_fastio"] = True
    return wrapped


def _forward(*args: Any, _fastio_call: Callable[..., Any], **kwargs: Any) -> Any:
    """Its code runs with another module's globals, so it uses none."""
    return _fastio_call(*args, **kwargs)


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(copy, function)
    del vars(copy)["__wrapped__"]  # Or the two would each wrap the other.
    return copy

"""Wraps the few functions through which other libraries would lose a Loader's rows.

These libraries do not tell a loader who is using it, and may be imported before fastio or after.
So `import fastio` wraps each function as soon as its module exists. Every wrapper passes other
loaders through untouched. This module imports nothing slow.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each module: the function to wrap, and its wrapper in this package.
_PATCHES = {
    "accelerate.accelerator": {
        "Accelerator.prepare_data_loader": "_accelerate.prepare_data_loader",
        "skip_first_batches": "_accelerate.skip_first_batches",
    },
    "accelerate.data_loader": {"BatchSamplerShard.__init__": "_accelerate.shard_batch_sampler"},
    "transformers.trainer": {"skip_first_batches": "_accelerate.skip_first_batches"},
    "lightning.fabric.fabric": {"Fabric.setup_dataloaders": "_lightning.setup_dataloaders"},
    "lightning_fabric.fabric": {"Fabric.setup_dataloaders": "_lightning.setup_dataloaders"},
    "lightning.pytorch.loops.fit_loop": {"_FitLoop.load_state_dict": "_lightning.load_fit_loop"},
    "pytorch_lightning.loops.fit_loop": {"_FitLoop.load_state_dict": "_lightning.load_fit_loop"},
}


def install() -> None:
    for name in _PATCHES.keys() & sys.modules.keys():
        _patch(sys.modules[name])
    sys.meta_path.insert(0, _PatchingFinder())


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
                _patch(module)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def _patch(module: ModuleType | None) -> None:
    for path, wrapper in _PATCHES.get(getattr(module, "__name__", ""), {}).items():
        kind, _, name = path.rpartition(".")
        owner = getattr(module, kind, None) if kind else module
        if owner is not None and hasattr(owner, name):
            setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


def _wrapped(original: Callable[..., Any], wrapper: str) -> Callable[..., Any]:
    module, _, name = wrapper.partition(".")

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return function(original, *args, **kwargs)

    return call

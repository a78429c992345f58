"""What a loader can tell of itself."""

import os
import sys
from numbers import Real
from types import FunctionType, ModuleType
from typing import Any

_COUNTERS = ("rows", "audio_seconds", "skipped_rows", "cache_hits", "cache_misses")


def describe_loader(loader: Any) -> dict[str, Any]:
    """Settings that stay the same from epoch to epoch, so they also tell runs apart."""
    sampler = getattr(loader, "batch_sampler", None)
    batch_size = getattr(loader, "batch_size", None) or getattr(sampler, "batch_size", None)
    dataset = getattr(loader, "dataset", None)
    return {
        "loader": type(loader).__name__,
        "is_fastio": _is_instance(loader, "fastio.loader", "Loader"),
        "is_dataloader": _is_instance(loader, "torch.utils.data", "DataLoader"),
        "dataset": None if dataset is None else type(dataset).__name__,
        "dataset_rows": length_of(dataset),
        "batch_size": _integer(batch_size),
        "epoch_steps": length_of(loader),
        "workers": _integer(getattr(loader, "num_workers", None)),
        "persistent_workers": getattr(loader, "persistent_workers", None) is True,
        **_remedies_in_use(loader, sampler, dataset),
    }


def _remedies_in_use(loader: Any, sampler: Any, dataset: Any) -> dict[str, Any]:
    """What a report would otherwise advise."""
    settings = (
        sampler.settings if _is_instance(sampler, "fastio.batching", "BucketSampler") else None
    )
    while True:
        if _is_instance(dataset, "torch.utils.data", "Subset"):
            dataset = dataset.dataset
        elif _is_instance(dataset, "torch.utils.data", "ConcatDataset"):
            dataset = dataset.datasets[0]
        else:
            break
    cache = getattr(dataset, "cache", None)
    return {
        "is_speech": _is_instance(dataset, "fastio.dataset", "SpeechDataset"),
        "is_iterable": _is_instance(dataset, "torch.utils.data", "IterableDataset"),
        "audio_library": _audio_library(dataset),
        "uses_threads": getattr(loader, "_uses_threads", None) is True,
        "is_planned": settings is not None,
        "is_bucketed": bool(settings and settings.bucket),
        "has_budget": bool(settings and not settings.budget.fixed_size),
        "rounds_widths": any(
            getattr(loader, f"pad_to_{unit}", None) for unit in ("seconds", "tokens")
        ),
        "has_half_features": getattr(loader, "feature_dtype", None) is not None,
        "caches_in_memory": isinstance(cache, str) and cache == "memory",
        "lacks_libopus": _lacks_libopus(dataset),
        "expandable_segments": any(
            "expandable_segments:True" in os.environ.get(name, "")
            for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
        ),
    }


def _audio_library(dataset: Any) -> str | None:
    """Which of the two the files that define the dataset's class have imported."""
    files = (sys.modules.get(kind.__module__) for kind in type(dataset).__mro__)
    imported = {
        value.__name__ if type(value) is ModuleType else str(value.__module__)
        for file in filter(None, files)
        for value in list(vars(file).values())
        if type(value) in (ModuleType, FunctionType, type)
    }
    for library, package in [("torchaudio", "torchaudio."), ("compat", "fastio.compat.")]:
        if any(f"{name}.".startswith(package) for name in imported):
            return library
    return None


def _lacks_libopus(dataset: Any) -> bool:
    if not _is_instance(dataset, "fastio.dataset", "SpeechDataset"):
        return False
    from fastio.audio.decoders import libopus_version

    return str(dataset.corpus[0].path).endswith(".opus") and libopus_version() is None


def length_of(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


class StatsReader:
    """Turns a fastio Loader's totals into what each batch added to them."""

    def __init__(self, loader: Any) -> None:
        self._stats = loader.stats
        self._before = self._stats()

    @property
    def parts(self) -> Any:
        """For a Mix, each part's totals as of the latest batch."""
        return self._before.get("parts")

    def add_changes(self, step: dict[str, Any]) -> None:
        before, now = self._before, self._stats()
        self._before = now
        for name in _COUNTERS:
            if change := now.get(name, 0) - before.get(name, 0):
                step[name] = round(change, 6)
        if padded_seconds := now["padded_seconds"] - before["padded_seconds"]:
            step["size"], step["padded_size"] = step["audio_seconds"], round(padded_seconds, 6)
        earlier = before["stage_seconds"]
        if stages := now["stage_seconds"]:
            step["stage_seconds"] = {
                stage: round(seconds - earlier.get(stage, 0), 6)
                for stage, seconds in stages.items()
            }


def _integer(value: Any) -> int | None:
    return int(float(value)) if isinstance(value, Real) else None


def _is_instance(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))

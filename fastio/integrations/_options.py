"""The keywords of an `attach` function."""

import inspect
from collections.abc import Mapping
from typing import Any

from fastio.errors import SettingError
from fastio.loading import Loader, SpeechDataset
from fastio.loading.sampling import PlanOptions

TRAINING_ONLY = frozenset({"augment", "balance", "bucket", "drop_last", "shuffle", "weights"})
_SET_BY_INTEGRATION = frozenset(
    {"source", "features", "audio", "sample_rate", "segment_samples", "extra"}
    | {"pitch", "energy", "frame_extras", "dataset", "collate_fn", "transform"}
)
PLANNING = frozenset({*vars(PlanOptions()), "batch_size", "shuffle", "drop_last"})

Options = dict[str, Any]


def split_options(options: Mapping[str, Any], *, is_training: bool) -> tuple[Options, Options]:
    """Those for the `SpeechDataset`, and those for the `Loader`."""
    for_dataset, for_loader = (
        inspect.signature(kind).parameters for kind in (SpeechDataset, Loader)
    )
    refuse_device_backend(options)
    for name in options:
        if name in _SET_BY_INTEGRATION:
            raise SettingError(
                f"{name} follows from the model and its config, so it cannot be given"
            )
        if name not in for_dataset and name not in for_loader:
            raise SettingError(f"{name} is an argument of neither SpeechDataset nor Loader")
    kept = {k: v for k, v in options.items() if is_training or k not in TRAINING_ONLY}
    return (
        {name: value for name, value in kept.items() if name in for_dataset},
        {name: value for name, value in kept.items() if name not in for_dataset},
    )


def refuse_device_backend(options: Mapping[str, Any]) -> None:
    if options.get("backend", "native") != "native":
        raise SettingError("the integrations arrange their batches on the CPU; remove backend")


def has_budget(options: Mapping[str, Any]) -> bool:
    return any(name.startswith("max_batch_") and options[name] is not None for name in options)

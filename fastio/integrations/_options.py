"""The keywords of an `attach` function."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastio.augment import OnFeatures, SpecAugment, TrimSilence
from fastio.augment.chain import as_transforms
from fastio.corpus import Corpus
from fastio.dataset import SpeechDataset
from fastio.errors import SettingError
from fastio.loader import Loader
from fastio.loader.sampling import PlanOptions

ORDER_OPTIONS = frozenset({"balance", "bucket", "drop_last", "shuffle", "weights"})
"""These apply to training only."""
PLANNING = frozenset({*vars(PlanOptions()), "batch_size", "shuffle", "drop_last"})
_SET_BY_INTEGRATION = frozenset(
    {"source", "features", "audio", "sample_rate", "segment_samples", "extra", "reference"}
    | {"pitch", "energy", "frame_extras", "dataset", "collate_fn", "transform"}
)

Options = dict[str, Any]


@dataclass(frozen=True)
class SplitOptions:
    """The arguments of `Corpus`, `SpeechDataset` and `Loader`."""

    corpus: Options
    dataset: Options
    loader: Options
    is_training: bool


def split_options(options: Mapping[str, Any], *, is_training: bool) -> SplitOptions:
    names = [inspect.signature(kind).parameters for kind in (Corpus, SpeechDataset, Loader)]
    refuse_device_backend(options)
    for name in options:
        if name in _SET_BY_INTEGRATION:
            raise SettingError(
                f"{name} follows from the model and its config, so it cannot be given"
            )
        if not any(name in each for each in names):
            raise SettingError(f"{name} is an argument of neither SpeechDataset nor Loader")
    kept = {k: v for k, v in options.items() if is_training or k not in ORDER_OPTIONS}
    if not is_training and "augment" in kept:
        # A model that trains on normalised or trimmed clips must be evaluated on such clips too.
        kept["augment"] = [each for each in in_stage_order(kept["augment"]) if each.is_fixed]
    corpus, dataset, loader = ({k: v for k, v in kept.items() if k in each} for each in names)
    dataset.pop("timed", None)  # Here it is the corpus's folder of timed files.
    return SplitOptions(corpus, dataset, loader, is_training)


def in_stage_order(*lists: Any) -> list[Any]:
    """Several `augment` arguments as one. Within a stage, transforms keep their order."""
    transforms = [each for given in lists for each in as_transforms(given)]
    return sorted(
        transforms,
        key=lambda each: isinstance(each, SpecAugment | OnFeatures) - isinstance(each, TrimSilence),
    )


def refuse_device_backend(options: Mapping[str, Any]) -> None:
    if options.get("backend", "native") != "native":
        raise SettingError("the integrations arrange their batches on the CPU; remove backend")


def has_budget(options: Mapping[str, Any]) -> bool:
    return any(name.startswith("max_batch_") and options[name] is not None for name in options)

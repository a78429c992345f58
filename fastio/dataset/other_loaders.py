"""Items for a loader that does not see through to the SpeechDataset, such as a stock DataLoader."""

import weakref
from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset

from fastio._util.callers import calls_from
from fastio.dataset.mixing import numbered_together, refuse_other_tokenizers
from fastio.dataset.wrappers import leaves_of

_checked: weakref.WeakSet[ConcatDataset[Any]] = weakref.WeakSet()


def fetch_items(dataset: Any, indices: Sequence[Any]) -> Any:
    """As a DataLoader would."""
    if fetch_all := getattr(dataset, "__getitems__", None):
        return fetch_all(indices)
    return [dataset[index] for index in indices]


def is_under_a_loader() -> bool:
    """False for a program that only looks at `dataset[i]`."""
    is_torchs = any(calls_from("torch.utils.data._utils.fetch", "fetch"))
    return is_torchs or any(calls_from(__name__, "fetch_items"))


def check_concatenations() -> None:
    """Refuses a calling `ConcatDataset` in which one number would have two meanings."""
    for call in calls_from("torch.utils.data.dataset", "__getitem__"):
        wrapper = call.f_locals["self"]
        if isinstance(wrapper, ConcatDataset) and wrapper not in _checked:
            leaves = [leaf for member in wrapper.datasets for leaf in leaves_of(member)]
            sources = [leaf.clip_source for leaf in leaves if hasattr(leaf, "clip_source")]
            numbered_together(sources, can_renumber=False)
            refuse_other_tokenizers(sources)
            _checked.add(wrapper)

"""Items for a loader that does not see through to the SpeechDataset, such as a stock DataLoader."""

import weakref
from typing import Any

from torch.utils.data import ConcatDataset

from fastio._util.callers import calls_from
from fastio.dataset.clip_source import ClipSource
from fastio.dataset.mixing import numbered_together, refuse_other_tokenizers
from fastio.dataset.timed import refuse_other_label_maps
from fastio.dataset.wrappers import leaves_of

_sources: weakref.WeakKeyDictionary[ConcatDataset[Any], list[ClipSource]] = (
    weakref.WeakKeyDictionary()
)
"""Those that each is known to read. One behind a program's own wrapper is known once it is read."""


def fetch_items(dataset: Any, is_batched: bool, indices: Any) -> Any:
    """As a DataLoader would."""
    if not is_batched:
        return dataset[indices]
    if fetch_all := getattr(dataset, "__getitems__", None):
        return fetch_all(indices)
    return [dataset[index] for index in indices]


def is_under_a_loader() -> bool:
    """False for a program that only looks at `dataset[i]`."""
    is_torchs = any(calls_from("torch.utils.data._utils.fetch", "fetch"))
    return is_torchs or any(calls_from(__name__, "fetch_items"))


def is_beside_clip_lists() -> bool:
    """Whether a calling `ConcatDataset` that has been checked has rows that list their clips."""
    calls = calls_from("torch.utils.data.dataset", "__getitem__") if _sources else ()
    wrappers = (call.f_locals["self"] for call in calls)
    known = (_sources.get(each, ()) for each in wrappers if isinstance(each, ConcatDataset))
    return any(source.declared.lists_clips for sources in known for source in sources)


def check_concatenations(source: ClipSource) -> None:
    """Refuses a calling `ConcatDataset` in which one number would have two meanings."""
    for call in calls_from("torch.utils.data.dataset", "__getitem__"):
        wrapper = call.f_locals["self"]
        if isinstance(wrapper, ConcatDataset) and source not in (
            known := _sources.get(wrapper, [])
        ):
            leaves = [leaf for member in wrapper.datasets for leaf in leaves_of(member)]
            seen = [leaf.clip_source for leaf in leaves if hasattr(leaf, "clip_source")]
            sources = list(dict.fromkeys([*known, *seen, source]))
            numbered_together(sources, can_renumber=False)
            refuse_other_tokenizers(sources)
            refuse_other_label_maps(each.declared for each in sources)
            _sources[wrapper] = sources

"""Lays the tokens of a batch's rows end to end, as one sequence without padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastio import _core
from fastio.errors import SettingError
from fastio.pipeline.batch import IGNORED_LABEL

ADDED_KEYS = ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")

_ID_KEYS = ("input_ids", "tokens")


@dataclass(frozen=True)
class Packing:
    """Gives a batch the form that transformers' `DataCollatorWithFlattening` gives it."""

    token_keys: tuple[str, ...] = ()
    """A speech dataset's, with the counted one first. Other datasets' are found by their names."""
    multiple: int = 1
    """The total is padded up to a multiple of this, by a sequence of its own."""
    pad_values: Mapping[str, float] | None = None

    def __call__(self, batch: Any, items: Sequence[Any]) -> dict[str, Any]:
        """`batch` is the padded one that `collate` has made of `items`."""
        if isinstance(batch, torch.Tensor):
            batch, items = {"input_ids": batch}, [{"input_ids": item} for item in items]
        lengths = self._lengths(batch, items)
        first, counts = next(iter(lengths.items()))
        filler = -sum(counts) % self.multiple
        packed = dict(batch)
        for key, own in lengths.items():
            if own != counts and key in ("labels", "position_ids", "attention_mask"):
                raise SettingError(
                    f"pack=True needs one of {key!r} for each of {first!r}, but the rows of a "
                    f"batch have {own[:8]} and {counts[:8]}"
                )
            values = _core.join_rows(batch[key].numpy(), own, sum(own) + filler * (own == counts))
            if filler:
                values[..., sum(own) :] = (self.pad_values or {}).get(key, 0)
            is_index = key in (first, "position_ids")
            packed[key] = torch.from_numpy(
                values.astype(np.int64, copy=False) if is_index else values
            )
        labels = packed["labels" if "labels" in lengths else first].numpy().astype(np.int64)
        if "attention_mask" in lengths:
            # Given a mask, a model attends across the rows' bounds.
            _refuse_padded_rows(packed.pop("attention_mask").numpy()[..., : sum(counts)])
            packed.pop("attention_mask_lens", None)

        sizes = [count for count in (*counts, filler) if count]
        bounds = [0, *accumulate(sizes)]
        if "labels" in lengths or "labels" not in packed:
            labels[..., bounds[:-1]] = labels[..., sum(counts) :] = IGNORED_LABEL
            packed["labels"] = torch.from_numpy(labels)
        if "position_ids" not in lengths:
            packed["position_ids"] = torch.from_numpy(_core.count_from_zero(sizes))
        for side in "qk":
            packed[f"cu_seq_lens_{side}"] = torch.from_numpy(np.array(bounds, np.int32))
            packed[f"max_length_{side}"] = max(sizes, default=0)
        return packed

    def _lengths(self, batch: Any, items: Sequence[Any]) -> dict[str, list[int]]:
        """For each key that is to be packed, its length in each row."""
        keys = [key for key in self.token_keys if isinstance(batch, Mapping) and key in batch]
        if keys and keys[0] == self.token_keys[0] and hasattr(items, "batch"):
            return {key: batch[f"{key}_lens"].tolist() for key in (*keys, *_label_arrays(batch))}
        named = (*self.token_keys[:1], *_ID_KEYS) if isinstance(batch, Mapping) else ()
        first = min(
            (key for key in named if key in batch), key=lambda key: key != "input_ids", default=""
        )
        if not first or not _holds_integers(batch[first]):
            raise SettingError(
                "pack=True needs items that are ids, or dicts with integer 'input_ids' or 'tokens'"
            )
        found = {
            key: [_length(item[key]) for item in items]
            for key in (first, *batch)
            if _holds_integers(batch[key])
        }
        required = ("labels", "position_ids", "attention_mask", *keys)
        return {key: each for key, each in found.items() if each == found[first] or key in required}


def _label_arrays(batch: Mapping[str, Any]) -> list[str]:
    """Labels may be a column of the corpus, rather than the tokenizer's."""
    return ["labels"] if "labels_lens" in batch and _holds_integers(batch["labels"]) else []


def _holds_integers(values: Any) -> bool:
    is_array = isinstance(values, torch.Tensor) and values.ndim > 1
    return is_array and not (values.is_floating_point() or values.is_complex())


def _length(value: Any) -> int:
    """On the last axis."""
    while isinstance(value, list) and value and isinstance(value[0], list | np.ndarray):
        value = value[0]
    return len(value) if isinstance(value, list) else int(value.shape[-1])


def _refuse_padded_rows(mask: NDArray[Any]) -> None:
    if not mask.all():
        raise SettingError(
            "pack=True needs rows without padding, but an 'attention_mask' has zeros; tokenize "
            "with padding=False"
        )

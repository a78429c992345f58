"""`backend="torch"` and `"dali"`: workers decode, and the device computes the features.

Only the Loader's own threads take this route. Its `dataset` and `collate_fn` stay native, so a
DataLoader that a trainer rebuilds from them gives whole batches too.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from fastio.augment.draws import Draws
from fastio.augment.spec_augment import SpecAugment
from fastio.augment.torch_masks import Masks
from fastio.dataset.build import BatchBuilder
from fastio.dataset.collation import collate, finishing
from fastio.dataset.packing import Packing
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.features import Features, dali
from fastio.features.torch_batch import BatchFeatures, Counts, frame_counts, padded_width
from fastio.pipeline.lists import shape_without_clips
from fastio.pipeline.outputs import WAVEFORM, ShapeOptions

BackendName = Literal["native", "torch", "dali"]
BACKENDS: tuple[BackendName, ...] = get_args(BackendName)


class _Decoded(NamedTuple):
    """What a worker hands over. Its tensors are moved to the device."""

    batch: dict[str, Any]
    """All but the waveforms and the features."""
    waveforms: Tensor
    lengths: Tensor
    host_lengths: Counts
    frames: list[Tensor]
    """For each of `masks`. The batch's own `_lens` may stay on the host."""
    masks: list[Masks]


def choose_backend(
    name: str,
    speech: SpeechView | None,
    shape: ShapeOptions,
    collate_fn: Any,
    pad_values: Mapping[str, float] | None,
    transform: Callable[[Any], Any] | None,
    *,
    threads: bool,
    packing: Packing | None,
) -> "Backend | None":
    """None for the native one. It also refuses a `shape` that the other arguments would undo."""
    if name not in BACKENDS:
        raise SettingError(f"backend must be one of {BACKENDS}, got {name!r}")
    if not (asked := [f"backend={name!r}"] * (name != "native") + shape.given()):
        return None
    if speech is None or speech.makes_own_items:
        raise SettingError(f"{asked[0]} needs the items of a SpeechDataset as it makes them")
    own_fn = finishing(None, pad_values, transform, is_batched=True, pads=True, packing=packing)
    # A trainer builds a Loader anew from another's attributes, its collate_fn among them.
    is_fastios = collate_fn in (None, collate, own_fn)
    # `hf.collator` gives a Finisher, which keeps a batch's shape.
    if not (
        is_fastios or (name == "native" and getattr(collate_fn, "collate_fn", None) is collate)
    ):
        raise SettingError(f"{asked[0]} does not go with a collate_fn; use transform=")
    if name == "native":
        return None
    if not threads:
        raise SettingError(
            f"backend={name!r} needs batches that threads build, not worker processes"
        )
    return Backend(name, speech, own_fn, dict(pad_values or {}), packing)


class Backend:
    def __init__(
        self,
        name: str,
        speech: SpeechView,
        collate_fn: Any,
        pad_values: Mapping[str, float],
        packing: Packing | None,
    ) -> None:
        self._packing = packing
        self._name, self._collate_fn, self._pad_values = name, collate_fn, pad_values
        outputs = speech.sources[0].declared
        if len(outputs.rates) > 1 or outputs.reference:
            raise SettingError(
                f"backend={name!r} computes features of one waveform, but the dataset has "
                f"{'references' if outputs.reference else 'several rates'}; use backend='native'"
            )
        self._features = {
            key: features.replace(pad_value=pad_values.get(key, features.pad_value))
            for key, features in speech.parts[0].features.items()
        }
        if not self._features:
            raise SettingError(f"backend={name!r} computes features, but the dataset has none")
        if name == "dali":
            for key, features in self._features.items():
                dali.check_expressible(key, features)
            dali.import_dali()
        self._masks = _masking(name, speech)
        self._waveform_keys = list(outputs.waveforms)
        sources = [each.without_features() for each in speech.sources]
        self._builder, self._feature_dtype = (
            replace(speech.builder, sources=sources),
            speech.shape.feature_dtype,
        )
        self._computers: dict[tuple[str, torch.device], Callable[..., Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_computers": {}}

    def route(self, collate_fn: Any) -> tuple[BatchBuilder, Callable[[Any], _Decoded]]:
        """What workers read and how they collate it, in place of the Loader's `collate_fn`."""
        if collate_fn != self._collate_fn:
            raise SettingError(f"with backend={self._name!r}, collate_fn cannot be replaced")
        return self._builder, self._collate

    def close(self) -> None:
        used_a_gpu = any(device.type == "cuda" for _, device in self._computers)
        self._computers.clear()
        if self._name == "dali" and used_a_gpu:  # This has not run on one.
            dali.import_dali().backend.ReleaseUnusedMemory()

    def _collate(self, items: Any) -> _Decoded:
        """In a worker: all that needs no device."""
        later = {*self._features, *self._waveform_keys}
        pad_values = {k: value for k, value in self._pad_values.items() if k not in later}
        batch = collate(items, pad_values=pad_values)
        if self._packing:
            batch = self._packing(batch, items)
        waveforms, lengths = batch.pop(WAVEFORM), batch.pop(f"{WAVEFORM}_lens")
        counts = {
            key: frame_counts(each, lengths.numpy())[0] for key, each in self._features.items()
        }
        lens = {key: torch.from_numpy(each) for key, each in counts.items()}
        random_keys = items.batch.clip_random_keys or items.random_keys
        frames, masks = [lens[key] for _, _, key in self._masks], []
        for number, transform, key in self._masks if len(lengths) else ():
            draws = [Draws(random_key).branch(number) for random_key in random_keys]
            masks.append(Masks.draw(transform, counts[key], self._features[key].bins, draws))
        lens |= dict.fromkeys(self._waveform_keys, lengths)
        batch = {f"{key}_lens": each for key, each in lens.items()} | batch
        return _Decoded(batch, waveforms, lengths, lengths.numpy(), frames, masks)

    def compute(self, decoded: _Decoded) -> dict[str, Any]:
        """On the device."""
        waveforms, lengths, batch = decoded.waveforms, decoded.lengths, decoded.batch
        outputs = {}
        for key in self._features:
            if not len(waveforms):
                outputs[key] = waveforms.new_empty(shape_without_clips(self._features[key]))
                continue
            computer = self._computer(key, waveforms.device)
            values = computer(waveforms, lengths, decoded.host_lengths)
            outputs[key] = _widened(values, self._features[key], waveforms.shape[1])
        for masks, frames, (_, transform, key) in zip(
            decoded.masks, decoded.frames, self._masks, strict=False
        ):
            values = outputs[key] if self._features[key].time_major else outputs[key].mT
            masks.apply(values, frames, transform.fill)
        if dtype := self._feature_dtype:
            outputs = {key: values.to(dtype) for key, values in outputs.items()}
        for key in self._waveform_keys:
            outputs[key] = waveforms
            if fill := self._pad_values.get(key):
                places = torch.arange(waveforms.shape[1], device=waveforms.device)
                outputs[key] = waveforms.where(places < lengths[:, None], fill)
        return outputs | batch

    def _computer(self, key: str, device: torch.device) -> Callable[..., Tensor]:
        if (key, device) not in self._computers:
            if self._name == "torch":
                self._computers[key, device] = partial(_run, BatchFeatures(self._features[key]))
            elif device.type in ("cpu", "cuda"):
                self._computers[key, device] = dali.DaliFeatures(self._features[key], device)
            else:
                raise SettingError(f"backend='dali' cannot run on {device}; use backend='torch'")
        return self._computers[key, device]


def _run(module: BatchFeatures, waveforms: Tensor, lengths: Tensor, _: Counts) -> Any:
    return module(waveforms, lengths)


def _masking(name: str, speech: SpeechView) -> list[tuple[int, SpecAugment, str]]:
    first, *others = (source.declared.chain.on_features for source in speech.sources)
    if any(other != first for other in others):
        raise SettingError(f"backend={name!r} needs all the datasets to mask features alike")
    masks = [(n, each, key) for n, each, key in first if isinstance(each, SpecAugment)]
    if len(masks) < len(first):
        raise SettingError(
            f"OnFeatures runs on the CPU, before backend={name!r} has computed any; use "
            "backend='native', or the Loader's transform="
        )
    return masks


def _widened(values: Tensor, features: Features, samples: int) -> Tensor:
    """DALI pads to the longest clip, which `pad_to_seconds` may exceed."""
    time_axis = 1 if features.time_major else -1
    if not (added := padded_width(features, samples) - values.shape[time_axis]):
        return values
    sides = (0, 0, 0, added) if features.time_major else (0, added)
    return torch.nn.functional.pad(values, sides, value=features.pad_value)

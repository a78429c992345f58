"""`backend="torch"` and `"dali"`: workers decode, and the device computes the features.

Only the Loader's own threads take this route. Its `dataset` and `collate_fn` stay native, so a
DataLoader that a trainer rebuilds from them gives whole batches too.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastio.augment.draws import Draws
from fastio.augment.spec_augment import SpecAugment
from fastio.augment.torch_masks import Masks
from fastio.errors import SettingError
from fastio.features import Features, dali
from fastio.features.torch_batch import BatchFeatures, Counts, frame_counts
from fastio.loading.builder import DRAWS, WAVEFORM
from fastio.loading.collation import collate
from fastio.loading.shaping import ShapeOptions, Shaping
from fastio.loading.speech_view import SpeechView

_BACKENDS = ("native", "torch", "dali")


class _Decoded(NamedTuple):
    """What a worker hands over. Its tensors are moved to the device."""

    batch: dict[str, Any]
    """All but the waveforms and the features."""
    waveforms: Tensor
    lengths: Tensor
    host_lengths: Counts
    padded_samples: int
    masks: list[Masks]


def choose_finishing(
    backend: str,
    speech: SpeechView | None,
    options: ShapeOptions,
    collate_fn: Any,
    pad_values: Mapping[str, float] | None,
    transform: Callable[[Any], Any] | None,
    *,
    threads: bool,
) -> tuple[Shaping | None, "Backend | None"]:
    """What a Loader with these arguments needs; neither, for plain native batches."""
    if backend not in _BACKENDS:
        raise SettingError(f"backend must be one of {_BACKENDS}, got {backend!r}")
    asked = [f"backend={backend!r}"] * (backend != "native") + options.given()
    if not asked:
        return None, None
    shaping = Shaping.of(speech, options, collate_fn, pad_values, transform, asked_by=asked[0])
    if backend == "native":
        return shaping, None
    if not threads:
        raise SettingError(f"{asked[0]} needs batches that threads build, not worker processes")
    assert speech is not None
    return shaping, Backend(backend, speech, shaping)


class Backend:
    def __init__(self, name: str, speech: SpeechView, shaping: Shaping) -> None:
        self._name, self._shaping = name, shaping
        self._features = {
            key: features.replace(pad_value=shaping.pad_values.get(key, features.pad_value))
            for key, features in speech.parts[0].features.items()
        }
        if not self._features:
            raise SettingError(f"backend={name!r} computes features, but the dataset has none")
        if name == "dali":
            for key, features in self._features.items():
                dali.check_expressible(key, features)
            dali.import_dali()
        self._masks = _masking(name, speech)
        self._has_audio = speech.parts[0].audio
        self._speech = replace(speech, parts=[part._without_features() for part in speech.parts])
        self._computers: dict[tuple[str, torch.device], Callable[..., Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_computers": {}}

    def route(self, collate_fn: Any) -> tuple[SpeechView, Callable[[Any], _Decoded]]:
        """What workers read and how they collate it, in place of the Loader's `collate_fn`."""
        if collate_fn != self._shaping:
            raise SettingError(f"with backend={self._name!r}, collate_fn cannot be replaced")
        return self._speech, self._collate

    def close(self) -> None:
        self._computers.clear()
        for part in self._speech.parts:
            part.release_buffers()

    def _collate(self, items: Any) -> _Decoded:
        """In a worker: all that needs no device."""
        later = {*self._features, *["audio"] * self._has_audio}
        pad_values = {k: value for k, value in self._shaping.pad_values.items() if k not in later}
        batch = collate(items, pad_values=pad_values)
        waveforms, lengths = batch.pop(WAVEFORM), batch.pop(f"{WAVEFORM}_lens")
        counts = {
            key: frame_counts(each, lengths.numpy())[0] for key, each in self._features.items()
        }
        batch = {f"{key}_lens": torch.from_numpy(each) for key, each in counts.items()} | batch
        masks = []
        if self._masks:
            draws = Draws(batch.pop(DRAWS).numpy().view(np.uint64))
            for number, transform, key in self._masks:
                bins = _bin_count(self._features[key])
                masks.append(Masks.draw(transform, counts[key], bins, draws.branch(number)))
        samples = self._shaping.widen(items.facts)
        return _Decoded(batch, _narrowed(waveforms), lengths, lengths.numpy(), samples, masks)

    def compute(self, decoded: _Decoded) -> dict[str, Any]:
        """On the device."""
        waveforms, lengths, batch = decoded.waveforms, decoded.lengths, decoded.batch
        if waveforms.dtype == torch.int16:
            waveforms = waveforms.float().mul_(2.0**-15)
        if self._shaping.options.pad_to_seconds:  # Each new size would need a new FFT plan.
            added = decoded.padded_samples - waveforms.shape[1]
            waveforms = torch.nn.functional.pad(waveforms, (0, added))
        outputs = {}
        for key in self._features:
            computer = self._computer(key, waveforms.device)
            outputs[key] = computer(waveforms, lengths, decoded.host_lengths)
        for masks, (_, transform, key) in zip(decoded.masks, self._masks, strict=True):
            frames = outputs[key] if self._features[key].time_major else outputs[key].mT
            masks.apply(frames, batch[f"{key}_lens"], transform.fill)
        if self._has_audio:
            if fill := self._shaping.pad_values.get("audio"):
                places = torch.arange(waveforms.shape[1], device=waveforms.device)
                waveforms = waveforms.where(places < lengths[:, None], fill)
            outputs |= {"audio": waveforms, "audio_lens": lengths}
        return self._shaping.reshaped(outputs | batch, decoded.padded_samples)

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
    first, *others = (part._builder.variation.chain.on_features for part in speech.parts)
    if any(other != first for other in others):
        raise SettingError(f"backend={name!r} needs all the datasets to mask features alike")
    masks = [(n, each, key) for n, each, key in first if isinstance(each, SpecAugment)]
    if len(masks) < len(first):
        raise SettingError(
            f"OnFeatures runs on the CPU, before backend={name!r} has computed any; use "
            "backend='native', or the Loader's transform="
        )
    return masks


def _bin_count(features: Features) -> int:
    return features.n_mfcc or features.n_mels or (features.n_fft or 0) // 2 + 1


def _narrowed(waveforms: Tensor) -> Tensor:
    """In 16 bits if that is exact. Rounding resampled audio would fill its empty bands."""
    from fastio.augment.waveform_kernels import narrow_to_16_bits

    narrow = np.empty(waveforms.shape, np.int16)
    is_exact = narrow_to_16_bits(waveforms.numpy().reshape(-1), narrow.reshape(-1))
    return torch.from_numpy(narrow) if is_exact else waveforms

"""From a batch of chats to an audio language model's arguments.

It is done in NumPy, whose small operations keep the GIL.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastio.dataset.packing import ADDED_KEYS
from fastio.pipeline.batch import IGNORED_LABEL

Array = NDArray[Any]


@dataclass(frozen=True)
class ChatInputs:
    """A Loader's `transform`. Its batches are laid out as the processor's are."""

    audio_id: int | None
    pad_id: int
    pads_left: bool
    other_names: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)
    """Of the batch's keys that the model takes as they are."""

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = {"input_ids": batch["input_ids"], "labels": batch["labels"]}
        if "cu_seq_lens_q" in batch:
            # With a cache, transformers would let the packed rows attend to each other.
            inputs |= {key: batch[key] for key in ADDED_KEYS} | {"use_cache": False}
        else:
            mask = within(inputs["input_ids"].shape[-1], batch["input_ids_lens"].numpy())
            if self.pads_left:
                inputs["input_ids"] = _moved(inputs["input_ids"], mask, self.pad_id, to_right=True)
                inputs["labels"] = _moved(inputs["labels"], mask, IGNORED_LABEL, to_right=True)
                mask = mask[:, ::-1]
            inputs["attention_mask"] = torch.from_numpy(mask.astype(np.int64))
        if len(batch.get("features", ())):
            inputs |= self._audio(batch["features"], batch["features_lens"].numpy())
        return inputs | {key: batch[key] for key in self.other_names & batch.keys() - inputs.keys()}

    def split_at_last_answer(self, inputs: dict[str, Any]) -> tuple[dict[str, Any], Tensor]:
        """The arguments of `generate`, padded on the left, and the labels that it should give."""
        labels, is_token = inputs["labels"].cpu(), inputs["attention_mask"].cpu().numpy() > 0
        is_learned = labels.numpy() != IGNORED_LABEL
        begins = is_learned & ~np.roll(is_learned, 1, axis=1)
        is_before = within(labels.shape[1], labels.shape[1] - 1 - begins[:, ::-1].argmax(1))
        is_prompt, is_answer = is_token & is_before, is_learned & ~is_before
        width = int(is_prompt.sum(1).max())
        ids = _moved(inputs["input_ids"].cpu(), is_prompt, self.pad_id, to_right=True)
        mask = within(width, is_prompt.sum(1))[:, ::-1].astype(np.int64)
        prompts = {key: value for key, value in inputs.items() if key != "labels"}
        prompts |= {"input_ids": ids[:, -width:], "attention_mask": torch.from_numpy(mask)}
        answers = _moved(labels, is_answer, IGNORED_LABEL, to_right=False)
        return prompts, answers[:, : is_answer.sum(1).max()].contiguous()

    def _audio(self, features: Tensor, frames: Array) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class MaskedInputs(ChatInputs):
    mask_name: str

    def _audio(self, features: Tensor, frames: Array) -> dict[str, Tensor]:
        mask = within(features.shape[-1], frames).astype(np.int32)
        return {"input_features": features, self.mask_name: torch.from_numpy(mask)}


@dataclass(frozen=True)
class GraniteInputs(ChatInputs):
    window_frames: int
    window_tokens: int

    def audio_tokens(self, frames: Any) -> Any:
        return -(-frames // self.window_frames) * self.window_tokens

    def _audio(self, features: Tensor, frames: Array) -> dict[str, Tensor]:
        # Its encoder has no mask, so padding must be what the processor makes of silence: 80 dB
        # below the clip's loudest value, and no less than the logarithm's floor.
        clips: Any = features if features.dtype == torch.bfloat16 else features.numpy()
        for clip, count in zip(clips, frames.tolist(), strict=True):
            clip[count:] = max(clip[:count].max() - 2, -1.5)
        mask = within(self.audio_tokens(features.shape[1]), self.audio_tokens(frames))
        return {"input_features": features, "input_features_mask": torch.from_numpy(mask)}


@dataclass(frozen=True)
class VoxtralInputs(ChatInputs):
    chunk_frames: int

    def _audio(self, features: Tensor, frames: Array) -> dict[str, Tensor]:
        """`[clips, bins, frames]` becomes `[chunks, bins, chunk_frames]`."""
        if features.shape[2] == self.chunk_frames:
            return {"input_features": features}
        chunks = features.unfold(2, self.chunk_frames, self.chunk_frames).transpose(1, 2)
        is_heard = within(chunks.shape[1], frames // self.chunk_frames)
        return {"input_features": chunks[torch.from_numpy(is_heard)]}


def within(width: int, lengths: Array) -> NDArray[np.bool_]:
    return np.arange(width) < lengths[:, None]


def _moved(tokens: Tensor, is_kept: Array, pad_id: int, *, to_right: bool) -> Tensor:
    """Each row's kept tokens, side by side at one of its ends."""
    places = within(tokens.shape[1], is_kept.sum(1))
    moved = np.full(tokens.shape, pad_id, np.int64)
    moved[places[:, ::-1] if to_right else places] = tokens.numpy()[is_kept]
    return torch.from_numpy(moved)

"""Evaluation that gives the same batches, and so the same metrics, on any number of ranks."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from fastio.batching import BucketSampler, Request
from fastio.integrations._accelerate import emptied
from fastio.integrations.hf.chat_inputs import ChatInputs

# What audio language models return beside their logits, in shapes that do not follow the rows.
_OTHER_OUTPUTS = ("attention_mask", "audio_hidden_states", "cache", "past_key_values")


class WholeBatches:
    """One process's batches, dealt out in turn and never split.

    A rank that the last step leaves without a batch repeats one, since every step gathers.
    `is_copy` says that another process of this replica reports the same batches.
    """

    def __init__(
        self, planner: BucketSampler, rank: int, world_size: int, *, is_copy: bool
    ) -> None:
        self._is_copy = is_copy
        self._plan = planner.plan(0)
        steps = -(-len(self._plan) // world_size)
        self._numbers = range(rank, steps * world_size, world_size)

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Request]:
        return (self._plan[min(number, len(self._plan) - 1)] for number in self._numbers)

    def is_repeat(self, step: int) -> bool:
        return self._is_copy or self._numbers[step] >= len(self._plan)


class Evaluation:
    """Follows one evaluation loop. Accelerate reads its two public attributes."""

    def __init__(self, loader: Any, gather: Callable[[Any], Any]) -> None:
        self.end_of_dataloader = False
        self.remainder = 0
        self._batches: WholeBatches = loader.batch_sampler
        self._stats = loader.stats
        self._substitutes = self._stats()["substitute_rows"]
        self._is_counted = True
        self._gather = gather
        self._step = -1
        self._rows_of_loss: int | None = None

    def note_step(self, rows: int | None, *, has_loss: bool) -> None:
        self._step += 1
        self.end_of_dataloader = self._step + 1 == len(self._batches)
        # A batch of nothing but bad rows has a substitute, which is counted in its own turn.
        before, self._substitutes = self._substitutes, self._stats()["substitute_rows"]
        self._is_counted = before == self._substitutes and not self._batches.is_repeat(self._step)
        self._rows_of_loss = rows if has_loss else None

    def gather(self, values: Any) -> Any:
        if self._rows_of_loss is not None:
            # The loop gathers the loss first, repeated for a batch size that it only assumes.
            values, self._rows_of_loss = values[:1].repeat(self._rows_of_loss), None
        return self._gather(values if self._is_counted else _emptied(values))


def predict_answers(
    step: Callable[..., Any],
    chat: ChatInputs,
    args: Any,
    model: Any,
    inputs: dict[str, Any],
    prediction_loss_only: bool,
    ignore_keys: list[str] | None = None,
    **options: Any,
) -> Any:
    """The Trainer's `prediction_step` for chats. Its own would generate with the answer given."""
    ignore_keys = [*(ignore_keys or ()), *_OTHER_OUTPUTS]
    if prediction_loss_only or not getattr(args, "predict_with_generate", False):
        return step(model, inputs, prediction_loss_only, ignore_keys=ignore_keys, **options)
    prompts, labels = chat.split_at_last_answer(inputs)
    loss = step(model, inputs, True, ignore_keys=ignore_keys)[0]
    generated = step(model, prompts, False, ignore_keys=ignore_keys, **options)[1]
    answers = generated[:, prompts["input_ids"].shape[1] :].contiguous()
    return loss, answers, labels.to(answers.device)


def _emptied(values: Any) -> Any:
    if isinstance(values, list) and not any(map(torch.is_tensor, values)):
        return []  # One object for each row, under eval_use_gather_object.
    return emptied(values)

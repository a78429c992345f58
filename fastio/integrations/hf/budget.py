"""`find_budget` on a Trainer's own training step."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fastio.diagnose.budget import find_budget
from fastio.errors import SettingError
from fastio.integrations.hf.long_form import DrawnLabels


def find_trainer_budget(
    trainer: Any, options: dict[str, Any], headroom: float, *, ddp: bool
) -> dict[str, Any]:
    """`options` are all the Loader's arguments."""
    args, model = trainer.args, trainer.model
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or args.n_gpu > 1:
        raise SettingError(
            "find_budget tries the whole model on one device; run it with a single visible GPU and "
            "without DeepSpeed or FSDP, and pass its result as loader_options"
        )
    # `train` would see to these.
    if args.gradient_checkpointing:
        model.gradient_checkpointing_enable(args.gradient_checkpointing_kwargs)
    trainer.current_gradient_accumulation_steps = args.gradient_accumulation_steps
    earlier = trainer.optimizer
    trainer.create_optimizer()
    optimizer = trainer.optimizer

    def train(batch: Any) -> None:
        with trainer.accelerator.autocast():
            trainer.training_step(model, batch)
        # Zeros keep the weights sane, and take the memory that accumulated gradients do.
        optimizer.zero_grad(set_to_none=False)
        optimizer.step()

    search = partial(find_budget, train, protect=[model, optimizer], headroom=headroom, ddp=ddp)
    try:
        if isinstance(options.get("collate_fn"), DrawnLabels):
            return _for_longest_labels(search, options)
        return search(**options)
    finally:
        trainer.optimizer = earlier


def _for_longest_labels(search: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """Any row may draw labels that fill the decoder, and all have Whisper's fixed length."""
    options = {**options, "collate_fn": replace(options["collate_fn"], pads_fully=True)}
    seconds = options.pop("max_batch_seconds", None)
    limits = search(**options, lengths=[1] * len(options["dataset"]))
    rows = {"batch_size": int(min(limits.values()))}
    return rows | ({"max_batch_seconds": seconds} if seconds else {})

"""Keeps the Hugging Face Trainer on a planned Loader's rows, with or without `TrainerMixin`.

The Trainer saves no loader. It works out where to go on from `global_step` and the length of the
new loader, which is right only if the batches are the same. So `trainer_state.json` records what
they depend on. Version 1, under `stateful_callbacks.fastio`:

    version      1
    seed         the sampler's
    world_size   how many ranks shared the epoch
    fingerprint  that of the sampler's state
"""

import math
from collections.abc import Callable
from typing import Any

from fastio.errors import SettingError
from fastio.integrations._accelerate import shard_by_replica
from fastio.integrations._loaders import is_planned

_KEY, _VERSION = "fastio", 1


def count_steps(
    original: Callable[..., Any], trainer: Any, args: Any, dataloader: Any, *more: Any, **named: Any
) -> Any:
    """The Trainer does not prepare the loader of an overridden `get_train_dataloader`."""
    shard_by_replica(trainer.accelerator, dataloader)
    return original(trainer, args, dataloader, *more, **named)


def begin(
    original: Callable[..., Any], handler: Any, args: Any, state: Any, *more: Any, **named: Any
) -> Any:
    if is_planned(loader := handler.train_dataloader):
        sampler = loader.batch_sampler
        if state.global_step and not args.ignore_data_skip:
            _check_resumption(loader, state, args.gradient_accumulation_steps)
        own = sampler.state_dict()
        state.stateful_callbacks[_KEY] = {
            "version": _VERSION,
            "seed": own["seed"],
            "world_size": sampler.world_size,
            "fingerprint": own["fingerprint"],
        }
    return original(handler, args, state, *more, **named)


def _check_resumption(loader: Any, state: Any, accumulation_steps: int) -> None:
    sampler, steps = loader.batch_sampler, len(loader)
    epoch, updates = divmod(state.global_step, max(math.ceil(steps / accumulation_steps), 1))
    if not updates and float(state.epoch or 0).is_integer():
        return  # Whole epochs lie behind and ahead.
    saved, own = state.stateful_callbacks.get(_KEY), sampler.state_dict()
    changes = []
    if saved:
        if saved["version"] > _VERSION:
            raise SettingError("the checkpoint was saved by a newer fastio; upgrade")
        before = {"world_size": saved["world_size"], **saved["fingerprint"]}
        now = {"world_size": sampler.world_size, **own["fingerprint"]}
        changes = [name for name in now if before.get(name) != now[name]]
    start = epoch + updates * accumulation_steps / steps
    if changes or abs(start - (state.epoch or 0)) * steps >= 0.5:
        cause = f"these have changed: {', '.join(changes)}" if changes else "its steps differ"
        raise SettingError(
            f"the checkpoint is from epoch {state.epoch:g} and the Trainer would go on at "
            f"{start:g} with other batches, losing rows, since {cause}. Resume with the same "
            "processes, data and batch settings, or pass ignore_data_skip=True to begin a whole "
            "epoch"
        )
    if saved and saved["seed"] != own["seed"]:
        sampler.load_state_dict({**own, "seed": saved["seed"]})

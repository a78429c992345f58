"""Undoes what trial steps do to a model and its optimizer, and keeps room for its wrapper."""

import copy
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from fastio.errors import SettingError


@contextmanager
def protecting(objects: Sequence[Any]) -> Iterator[None]:
    for each in objects:
        if not (hasattr(each, "state_dict") and hasattr(each, "load_state_dict")):
            raise SettingError(
                f"protect takes objects with state_dict and load_state_dict, got {each!r}"
            )
    states = [_copy_to_host(each.state_dict()) for each in objects]
    modules = [each for each in objects if isinstance(each, torch.nn.Module)]
    modes = [(part, part.training) for module in modules for part in module.modules()]
    gradients = [
        (parameter, _copy_to_host(parameter.grad))
        for module in modules
        for parameter in module.parameters()
    ]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for parameter, gradient in gradients:
            parameter.grad = None if gradient is None else gradient.to(parameter.device)
        for each, state in zip(objects, states, strict=True):
            each.load_state_dict(state)
        for part, is_training in modes:
            part.training = is_training


def gradient_buckets(objects: Sequence[Any]) -> list[torch.Tensor]:
    """Takes the memory that DistributedDataParallel will: two more copies of every gradient.

    It makes its buckets anew in the second step, and the first ones outlive that step.
    """
    parameters: set[torch.Tensor] = set()
    for each in objects:
        if isinstance(each, DistributedDataParallel):
            return []
        if isinstance(each, torch.nn.Module):
            parameters.update(each.parameters())
        elif isinstance(each, torch.optim.Optimizer):
            parameters.update(one for group in each.param_groups for one in group["params"])
    sizes: Counter[torch.device] = Counter()
    for parameter in parameters:
        sizes[parameter.device] += 2 * parameter.nbytes * parameter.requires_grad
    try:
        return [torch.empty(n, dtype=torch.uint8, device=device) for device, n in sizes.items()]
    except torch.cuda.OutOfMemoryError:
        raise SettingError(
            "the GPU has no room for the copies of the gradients that training on several GPUs "
            "needs; to train on one, pass ddp=False"
        ) from None


def _copy_to_host(value: Any) -> Any:
    """A second copy on the GPU would take the very memory that is being measured."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        copied = copy.copy(value)  # It keeps a state dict's `_metadata`.
        for key, each in value.items():
            copied[key] = _copy_to_host(each)
        return copied
    if type(value) in (list, tuple):
        return type(value)(map(_copy_to_host, value))
    return copy.deepcopy(value)

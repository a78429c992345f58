"""Undoes what trial steps do to a model, its optimizer and the random generators."""

import copy
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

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

"""Lets the Trainer read its own checkpoints of audio language models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_MODEL_TYPES = ("granite_speech", "granite_speech_plus", "qwen2_audio", "qwen3_asr", "voxtral")


@contextmanager
def reading_saved_names(model: Any) -> Iterator[None]:
    """transformers 5 saves their weights under older names, which the Trainer does not look for.

    It would only warn, and go on from the weights that the model had before training.
    """
    import transformers

    model_type = getattr(getattr(model, "config", None), "model_type", None)
    if model_type not in _MODEL_TYPES or transformers.__version__.startswith("4."):
        yield
        return
    from transformers.core_model_loading import revert_weight_conversion

    # These models' weights are only renamed, so a number can stand for each.
    names = list(model.state_dict())
    saved = revert_weight_conversion(model, {k: torch.tensor(n) for n, k in enumerate(names)})
    own_names = {name: names[int(number)] for name, number in saved.items()}

    def rename(module: Any, weights: dict[str, Any], *details: Any) -> None:
        for name in (weights.keys() & own_names.keys()) - set(names):
            weights[own_names[name]] = weights.pop(name)

    with model.register_load_state_dict_pre_hook(rename):
        yield

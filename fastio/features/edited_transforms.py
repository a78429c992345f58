"""Finds what a user has changed in a torchaudio transform beyond its arguments."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from fastio.errors import SettingError
from fastio.features import tables

if TYPE_CHECKING:
    from fastio.features.description import Features

_LIBRARIES = ("torch.", "torchaudio.", "fastio.compat.")
_TABLES = {"fb": tables.mel_filters, "dct_mat": tables.cepstral_basis}
# Of a table's peak. torchaudio computes its tables in float32.
_TABLE_TOLERANCE = 2e-3


def has_own_steps(module: Any) -> bool:
    """Whether calling this torch module does more than its class's `forward`."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def require_known_steps(transform: Any) -> None:
    """The settings describe only what torchaudio's own classes do."""
    for name, module in transform.named_modules() if hasattr(transform, "named_modules") else ():
        author = next(kind for kind in type(module).__mro__ if "forward" in vars(kind)).__module__
        if has_own_steps(module) or not author.startswith(_LIBRARIES):
            raise SettingError(
                f"{name or type(module).__name__} has a forward or a hook of its own, which "
                "from_torchaudio cannot read; pass a plain transform, and state what yours adds, "
                'as in from_torchaudio(plain, log="ln", log_floor=1e-5)'
            )


def require_described_tables(transform: Any, *descriptions: "Features") -> None:
    """Filters that were edited, trained or loaded no longer follow from the attributes."""
    import torch

    for module, (name, build) in itertools.product(transform.modules(), _TABLES.items()):
        if (buffer := getattr(module, name, None)) is not None:
            held = buffer.detach().double().cpu().numpy().T
            tolerance = (_TABLE_TOLERANCE + torch.finfo(buffer.dtype).eps) * np.abs(held).max()
            if not any(
                table is not None
                and table.shape == held.shape
                and np.abs(table - held).max() <= tolerance
                for table in map(build, descriptions)
            ):
                raise SettingError(
                    f"the transform's {name} is not what its arguments give. Pass the fields that "
                    'describe it, such as htk=False, norm="slaney" for librosa\'s filters, or keep '
                    "the transform in your Dataset, with fastio.compat"
                )

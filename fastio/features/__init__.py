"""Front ends: their description, presets, tables and back ends."""

from fastio.features.description import Features

__all__ = ["Features"]

"""Finds the largest batches that a training step survives."""

from fastio.diagnose.budget.finder import find_budget

__all__ = ["find_budget"]

"""Finds what is wrong with a corpus or a training run. Only the budget finder imports torch."""

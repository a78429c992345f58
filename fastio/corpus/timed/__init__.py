"""Timed text: the readers of its files, and the rows that are cut by it."""

"""Keeps users' text from acting on the terminal."""

from fastio._escaping import printable

__all__ = ["printable"]

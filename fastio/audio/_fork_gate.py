"""Keeps a fork out of FFmpeg's calls. The child would inherit its locks held, and hang."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A read that never returns must not hold up the fork for ever.
_MAX_WAIT_SECONDS = 10


class _Gate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._calls = self._forks = 0

    @contextmanager
    def without_forks(self) -> Iterator[None]:
        """Any number of threads may be inside at once."""
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._calls += 1
        try:
            yield
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._calls, _MAX_WAIT_SECONDS)

    def after_fork(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_gate = _Gate()
os.register_at_fork(
    before=_gate.before_fork, after_in_parent=_gate.after_fork, after_in_child=_gate.reset
)
without_forks = _gate.without_forks

"""The one policy for storage that fails for a while: wait, say so, and give up at a deadline.

Pauses grow with jitter up to 20 s, as in the AWS and Google clients. Those count attempts, which
suits a request that a person waits for. A training run would rather wait, so this counts time.
"""

import logging
import math
import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fastio.errors import OutageError, SettingError

T = TypeVar("T")

DEADLINE_VARIABLE = "FASTIO_MAX_OUTAGE_SECONDS"
FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 20.0
_DEFAULT_DEADLINE_SECONDS = 600.0
_QUIET_SECONDS = 1.0
"""Stores fail a request now and then, which is worth no line in a log."""
_LOG_EVERY_SECONDS = 30.0

_logger = logging.getLogger("fastio")


class PassingError(Exception):
    """Another attempt may succeed. `told_seconds` is how long the store has asked us to wait."""

    def __init__(self, cause: str, told_seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.cause, self.told_seconds = cause, told_seconds


@dataclass
class _Trouble:
    """What a process's threads know of one store, in monotonic time."""

    cause: str = ""
    resume_at: float = 0.0
    next_log_at: float = 0.0


_troubles: dict[str, _Trouble] = {}


def patiently(store: str, name: str, attempt: Callable[[], T]) -> T:
    """What `attempt` gives once it raises no PassingError. `name` is what it reads from `store`."""
    limit_seconds, pause, failing_since = _deadline_seconds(), FIRST_PAUSE_SECONDS, math.inf
    while True:
        began, trouble = time.monotonic(), _troubles.get(store)
        if trouble and trouble.resume_at > began:  # The store has told another thread to wait.
            cause = trouble.cause
        else:
            try:
                return attempt()
            except PassingError as error:
                cause, trouble = error.cause, _troubles.setdefault(store, _Trouble())
                if error.told_seconds > 0:
                    told_seconds = min(error.told_seconds, limit_seconds)
                    trouble.cause, trouble.resume_at = cause, time.monotonic() + told_seconds
        now = time.monotonic()
        # From the first failure and not its start, since a long download may break at its end.
        failing_since = min(failing_since, now)
        if (left := failing_since + limit_seconds - now) <= 0:
            raise OutageError(
                f"{cause}, for {limit_seconds:g} s. To wait longer for storage, raise "
                f"{DEADLINE_VARIABLE}",
                path=name,
                kind="outage",
            )
        jittered = pause * random.SystemRandom().uniform(0.5, 1)
        seconds = min(max(trouble.resume_at - now, 0) + jittered, left)
        if now + seconds - failing_since >= _QUIET_SECONDS and now >= trouble.next_log_at:
            trouble.next_log_at = now + _LOG_EVERY_SECONDS
            _logger.warning("%s: %s; waiting for it, for up to %.0f s more", name, cause, left)
        time.sleep(seconds)
        pause = min(2 * pause, MAX_PAUSE_SECONDS)


def _deadline_seconds() -> float:
    """From the environment, which also reaches workers, helper processes and the commands."""
    given = os.environ.get(DEADLINE_VARIABLE)
    try:
        if (seconds := float(given or _DEFAULT_DEADLINE_SECONDS)) >= 0:
            return seconds
    except ValueError:
        pass
    raise SettingError(f"{DEADLINE_VARIABLE} must be 0 or more seconds, got {given!r}")

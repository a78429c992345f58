"""Long-lived helper processes, shared by all of this process's tokenizers and threads."""

import atexit
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fastio._util.system import usable_cores
from fastio.errors import SettingError
from fastio.text.espeak.installation import Installation
from fastio.text.espeak.modes import Style

# A batch takes some 30 ms. Full synthesis, the slowest path, runs at 15,000 characters a second.
_TIMEOUT_SECONDS = 15.0
_SLOWEST_CHARACTERS_PER_SECOND = 2000
_START_TIMEOUT_SECONDS = 120.0
_MAX_HELPERS = 32

# Not multiprocessing: it needs a main guard, and refuses to start in DataLoader workers. This
# folder is imported as a package of its own, which spares the helper fastio's and NumPy's imports.
_BOOTSTRAP = (
    "import sys, types; package = sys.modules['espeak'] = types.ModuleType('espeak');"
    "package.__path__ = [sys.argv[1]]; from espeak.helper import serve; serve(*sys.argv[2:])"
)


class Batch(NamedTuple):
    voice: str
    rows: list[int]
    texts: list[str]
    is_retry: bool = False


class Outcome(NamedTuple):
    phonemes: dict[int, str]
    errors: dict[int, str]


class _HelperFailure(Exception):
    """The helper is of no more use. The message says why."""


class _Helper:
    def __init__(self, installation: Installation, fingerprint: str) -> None:
        self.installation, self.fingerprint = installation, fingerprint
        self.version = ""
        self.deadline = 0.0
        self._timeout_seconds = 0.0
        arguments = [Path(__file__).parent, installation.library, installation.data]
        with _lock:
            self.socket, theirs = socket.socketpair()
            _alive.add(self)
        # In a session of its own, so that Ctrl-C in a terminal or notebook reaches only the caller.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, *map(str, arguments)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def await_start(self) -> None:
        if not self.version:
            self._allow(_START_TIMEOUT_SECONDS)
            try:
                self.version = self.receive()["version"]
            except _HelperFailure as failure:
                raise SettingError(f"cannot start {self.installation}: {failure}") from None

    def send(self, style: Style, batch: Batch) -> None:
        self.await_start()
        seconds = _TIMEOUT_SECONDS + sum(map(len, batch.texts)) / _SLOWEST_CHARACTERS_PER_SECOND
        self._allow(seconds)
        request = {
            "style": style,
            "voice": batch.voice,
            "texts": batch.texts,
            "timeout_seconds": seconds,
        }
        # If the helper is dead or stuck, `receive` finds that out.
        with suppress(OSError):
            self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        line = bytearray()
        try:
            while not line.endswith(b"\n"):
                self.socket.settimeout(max(self.deadline - time.monotonic(), 1 if line else 0.01))
                if not (received := self.socket.recv(1 << 16)):
                    raise ConnectionError
                line += received
        except TimeoutError:
            seconds = self._timeout_seconds
            raise _HelperFailure(f"espeak-ng gave no answer in {seconds:.0f} s") from None
        except OSError:
            raise _HelperFailure(self._cause_of_death()) from None
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise _HelperFailure(reply["error"])
        return reply

    def stop(self) -> None:
        with _lock:
            _alive.discard(self)
            self.socket.close()
        self.process.kill()
        self.process.wait()

    def _allow(self, seconds: float) -> None:
        self._timeout_seconds, self.deadline = seconds, time.monotonic() + seconds
        self.socket.settimeout(seconds)

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        status = self.process.returncode
        if status is not None and status < 0:
            return f"espeak-ng crashed ({signal.strsignal(-status)})"
        return f"espeak-ng exited with status {status}"


_lock = threading.RLock()
_alive: set[_Helper] = set()
_idle: list[_Helper] = []


def _borrow(installation: Installation, fingerprint: str) -> _Helper:
    with _lock:
        for helper in reversed(_idle):
            if helper.fingerprint == fingerprint and helper.installation == installation:
                _idle.remove(helper)
                return helper
    return _Helper(installation, fingerprint)


def _give_back(helper: _Helper) -> None:
    with _lock:
        _idle.append(helper)
        surplus = _idle.pop(0) if len(_idle) > _helper_limit() + 2 else None
    if surplus:
        surplus.stop()


def _helper_limit() -> int:
    return min(usable_cores(), _MAX_HELPERS)


@atexit.register
def stop_idle_helpers() -> None:
    with _lock:
        while _idle:
            _idle.pop().stop()


def _forget_parents_helpers() -> None:
    global _lock
    _lock = threading.RLock()
    for helper in _alive:
        helper.socket.close()
        if hasattr(helper, "process"):
            helper.process.returncode = 0  # Not this process's child to wait for.
    _alive.clear()
    _idle.clear()


os.register_at_fork(after_in_child=_forget_parents_helpers)


def espeak_version(installation: Installation, fingerprint: str) -> str:
    helper = _borrow(installation, fingerprint)
    try:
        helper.await_start()
    except BaseException:
        helper.stop()
        raise
    _give_back(helper)
    return helper.version


def transcribe(
    installation: Installation, fingerprint: str, style: Style, batches: list[Batch]
) -> Generator[Outcome, None, None]:
    """The outcome for every row of `batches`, in any order, from a helper per core.

    When a helper fails, its batch is tried again one text at a time. So only a text that fails
    by itself is blamed, and none if the helper was killed from outside.
    """
    waiting = deque(batches)
    busy: dict[_Helper, Batch] = {}
    free: list[_Helper] = []
    limit = _helper_limit() if len(batches) > 1 else 1
    try:
        while waiting or busy:
            while len(free) < min(limit - len(busy), len(waiting)):
                free.append(_borrow(installation, fingerprint))
            while free and waiting:
                helper = free.pop()
                busy[helper] = waiting.popleft()
                helper.send(style, busy[helper])
            helper = _next_to_answer(list(busy))
            batch = busy[helper]
            try:
                phonemes = helper.receive()["phonemes"]
            except _HelperFailure as failure:
                del busy[helper]
                helper.stop()
                if batch.is_retry:
                    yield Outcome({}, {batch.rows[0]: str(failure)})
                else:
                    # Whatever killed this helper may have killed the idle ones too.
                    stop_idle_helpers()
                    pairs = zip(batch.rows, batch.texts, strict=True)
                    waiting.extend(Batch(batch.voice, [row], [text], True) for row, text in pairs)
            else:
                del busy[helper]
                free.append(helper)
                yield Outcome(dict(zip(batch.rows, phonemes, strict=True)), {})
    finally:
        # An answer still on its way would be taken for the next caller's.
        for helper in busy:
            helper.stop()
        for helper in free:
            _give_back(helper)


def _next_to_answer(helpers: list[_Helper]) -> _Helper:
    """One that has answered or died, or else the first to run out of time."""
    soonest = min(helpers, key=lambda helper: helper.deadline)
    with selectors.PollSelector() as selector:
        for helper in helpers:
            selector.register(helper.socket, selectors.EVENT_READ, helper)
        ready = selector.select(max(soonest.deadline - time.monotonic(), 0))
    return min((key.data for key, _ in ready), key=lambda each: each.deadline, default=soonest)

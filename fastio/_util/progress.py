"""Tells how slow work is going: a bar on a terminal, and a line now and then in a log."""

import importlib.util
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1
_LOG_EVERY_SECONDS = 30.0


class ProgressBar(ExitStack):
    """Shown by the first rank of each machine, once the work has taken a while."""

    def __init__(self, description: str, total: int, *, shown: bool = True) -> None:
        super().__init__()
        self._description = description
        self._total = total
        self._done = 0
        self._bar: Progress | None = None
        self._start = self._last_line = time.monotonic()
        shown = shown and os.environ.get("LOCAL_RANK", "0") == "0"
        self._next_refresh = self._start + (_QUIET_SECONDS if shown else math.inf)

    def advance(self, amount: int) -> None:
        self.reach(self._done + amount)

    def reach(self, done: int) -> None:
        self._done = done
        if (now := time.monotonic()) < self._next_refresh:
            return
        self._next_refresh = now + _REFRESH_SECONDS
        self._bar = bar = self._bar or self._new_bar()
        if not bar.disable:
            bar.update(bar.task_ids[0], completed=done, description=self._state(now), refresh=True)
        elif now - self._last_line >= _LOG_EVERY_SECONDS:
            self._last_line = now
            print(self._state(now), file=sys.stderr)

    def _state(self, now: float) -> str:
        rate = max(self._done, 1) / max(now - self._start, 1e-6)
        left = timedelta(seconds=round(max(self._total - self._done, 0) / rate))
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        return (
            f"{self._description}: {self._done:,} of {self._total:,}, {speed} a second, {left} left"
        )

    def _new_bar(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        console = Console(stderr=True)
        # In a notebook without ipywidgets, rich would warn at every refresh.
        has_widgets = console.is_jupyter and importlib.util.find_spec("ipywidgets") is not None
        bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}"),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            disable=not (console.is_terminal or has_widgets),
        )
        bar.add_task(self._description, total=self._total)
        if not bar.disable:
            self.enter_context(bar)
        return bar


@contextmanager
def progress_bar(
    description: str, total: int, *, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done."""
    with ProgressBar(description, total, shown=shown) as bar:
        yield bar.advance

"""A progress bar that appears only when the work takes a while."""

import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class ProgressBar(ExitStack):
    """Shown on a terminal or in a notebook, by the first rank of each machine."""

    def __init__(self, description: str, total: int) -> None:
        super().__init__()
        self._description = description
        self._total = total
        self._done = 0
        self._bar: Progress | None = None
        is_first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
        self._next_refresh = time.monotonic() + (_QUIET_SECONDS if is_first_rank else float("inf"))

    def advance(self, amount: int) -> None:
        self.reach(self._done + amount)

    def reach(self, done: int) -> None:
        self._done = done
        if time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + _REFRESH_SECONDS
            self._bar = self._bar or self._start()
            self._bar.update(self._bar.task_ids[0], completed=done, refresh=True)

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        console = Console(stderr=True)
        # In a notebook without ipywidgets, rich would warn at every refresh.
        has_widgets = console.is_jupyter and importlib.util.find_spec("ipywidgets") is not None
        bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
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
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done."""
    with ProgressBar(description, total) as bar:
        yield bar.advance

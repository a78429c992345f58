"""A progress bar that appears only when tokenizing takes a while."""

import importlib.util
import os
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class RowProgress(ExitStack):
    """Shown on a terminal or in a notebook, by the first rank of each machine."""

    def __init__(self, total_rows: int) -> None:
        super().__init__()
        self._total_rows = total_rows
        self._done_rows = 0
        self._bar: Progress | None = None
        is_first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
        self._next_refresh = time.monotonic() + (_QUIET_SECONDS if is_first_rank else float("inf"))

    def advance(self, rows: int) -> None:
        self.reach(self._done_rows + rows)

    def reach(self, done_rows: int) -> None:
        self._done_rows = done_rows
        if time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + _REFRESH_SECONDS
            self._bar = self._bar or self._start()
            self._bar.update(self._bar.task_ids[0], completed=done_rows, refresh=True)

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
        bar.add_task("Tokenizing", total=self._total_rows)
        if not bar.disable:
            self.enter_context(bar)
        return bar

"""Tells how long work is going: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LINE_EVERY_SECONDS = 30


def size_text(size_bytes: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes / 1e3:.1f} kB"


@contextmanager
def progress(
    description: str, total: int, *, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each number of rows done."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    is_terminal = sys.stderr.isatty()
    bar = Progress(
        BarColumn(bar_width=20),
        TextColumn("{task.description}"),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=not (shown and is_terminal and total),
    )
    task = bar.add_task(description, total=total)
    start = last_line = time.monotonic()
    done = 0

    def advance(rows: int) -> None:
        nonlocal done, last_line
        done, now = done + rows, time.monotonic()
        rate = max(done, 1) / max(now - start, 1e-6)
        left = timedelta(seconds=round((total - done) / rate))
        state = f"{description}: {done:,} of {total:,} rows, {rate:,.0f} a second, {left} left"
        bar.update(task, completed=done, description=state)
        if shown and not is_terminal and now - last_line >= _LINE_EVERY_SECONDS:
            last_line = now
            print(state, file=sys.stderr)

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance

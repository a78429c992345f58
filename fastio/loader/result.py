"""What workers give for each request: a batch, or the error in its place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastio.pipeline import BatchFacts


class BatchTimeoutError(RuntimeError):
    """A batch was not ready within `timeout`. It is still the next to come."""

    def __init__(self, seconds: float | None) -> None:
        super().__init__(f"Loader timed out after {seconds} seconds")


@dataclass(slots=True, eq=False)
class Result:
    """An error travels as a value, since raising it would end a generator and lose the epoch.

    Delivery empties it, so that no stage keeps a batch alive or is in a cycle with a traceback.
    """

    batch: Any = None
    facts: BatchFacts | None = None
    error: BaseException | None = None
    arrival: Any = None
    """The event that ends its copy to a GPU."""


def catching_errors(results: Iterator[Result]) -> Iterator[Result]:
    """For an iterator that can go on after it has raised.

    A traceback ends at a generator, so an error that waits for its turn holds no caller's frame.
    """
    while True:
        try:
            result = next(results)
        except StopIteration:
            return
        except (Exception, KeyboardInterrupt) as error:
            result = Result(error=error)
        yield result

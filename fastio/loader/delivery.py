"""What `iter(loader)` returns."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

from fastio.loader.stats import Stats
from fastio.pipeline import BatchFacts


class Built(NamedTuple):
    batch: Any
    facts: BatchFacts | None = None


class BatchTimeoutError(RuntimeError):
    """A batch was not ready within `timeout`. It is still the next to come."""

    def __init__(self, seconds: float | None) -> None:
        super().__init__(f"Loader timed out after {seconds} seconds")


class Failed:
    """Stands for a batch in a generator, which raising would end, losing the rest of the epoch."""

    def __init__(self, error: BaseException) -> None:
        self.errors = [error]
        self.is_interrupt = isinstance(error, KeyboardInterrupt)
        self.is_timeout = isinstance(error, BatchTimeoutError)


def raising(results: Iterator[Built | Failed]) -> Iterator[Built]:
    """Raises each failure in its turn, and can go on afterwards."""

    def unwrap(result: Built | Failed) -> Built:
        if isinstance(result, Failed):
            # Taken out, since a cycle through its traceback would keep the workers alive.
            raise result.errors.pop()
        return result

    return map(unwrap, results)


def next_or_failure(results: Iterator[Built]) -> Built | Failed | None:
    """None at the end."""
    try:
        return next(results, None)
    except (Exception, KeyboardInterrupt) as error:
        return Failed(error)


class Delivery:
    """Hands over batches and counts them.

    Not a generator, since DataLoader's iterator has a length and goes on after an error.
    """

    def __init__(
        self,
        results: Iterator[Built],
        stats: Stats,
        is_overrun_by: Callable[[BatchFacts], bool],
        length: Callable[[], int],
    ) -> None:
        self._results = results
        self._stats = stats
        self._is_overrun_by = is_overrun_by
        self._length = length

    def __iter__(self) -> "Delivery":
        return self

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        asked = perf_counter()
        batch, facts = next(self._results)
        stats = self._stats
        if facts is None:
            stats.batches += 1
            stats.wait_seconds += perf_counter() - asked
        else:
            stats.add(facts, perf_counter() - asked, self._is_overrun_by(facts))
        return batch

    def close(self) -> None:
        """Leaves the pass now, as dropping this iterator would."""
        self._results = iter(())

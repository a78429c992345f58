"""What `iter(loader)` returns: it hands over batches, and counts them for states and statistics."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol

from fastio.batching import EpochPlan
from fastio.batching.budget import Budget
from fastio.batching.cursor import Cursor
from fastio.loader.agreement import PassCheck
from fastio.loader.result import BatchTimeoutError, Result
from fastio.pipeline import BatchFacts


class PassObserver(Protocol):
    """Follows a Loader's planned passes on behalf of a trainer."""

    end_of_dataloader: bool
    """Set before each batch is delivered: whether it is the pass's last."""
    is_substitute: bool
    """And whether it stands in for a batch of nothing but bad rows."""

    def running(self, plan: EpochPlan, world_size: int) -> AbstractContextManager[None]: ...


@dataclass
class Stats:
    """A Loader's running totals, under the names that docs/loader.md lists."""

    batches: int = 0
    wait_seconds: float = 0.0
    rows: int = 0
    audio_seconds: float = 0.0
    padded_seconds: float = 0.0
    skipped_rows: int = 0
    substitute_rows: int = 0
    repeated_rows: int = 0
    budget_overruns: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)

    def add(self, facts: BatchFacts, budget: Budget | None) -> None:
        """`budget` is in seconds. A batch may be over it, as its files turn out."""
        self.rows += facts.rows
        self.audio_seconds += facts.audio_seconds
        self.padded_seconds += facts.padded_seconds
        self.skipped_rows += facts.skipped_rows
        self.substitute_rows += facts.substitutes
        self.cache_hits += facts.cache_hits
        self.cache_misses += facts.cache_misses
        for stage, seconds in facts.stage_seconds.items():
            self.stage_seconds[stage] = self.stage_seconds.get(stage, 0.0) + seconds
        if budget:
            # Tokens are counted before planning, so only a single row can overfill a pack.
            token_rows = 1 if budget.packs else facts.rows
            sizes = (
                (facts.padded_seconds, budget.max_batch_length),
                (token_rows * facts.longest_tokens, budget.max_batch_tokens),
                (facts.padded_seconds * facts.longest_tokens, budget.max_batch_cost),
            )
            self.budget_overruns += any(most and size > most * (1 + 1e-9) for size, most in sizes)


class LoaderIterator:
    """Not a generator, since DataLoader's iterator has a length and goes on after an error."""

    def __init__(
        self,
        results: Iterator[Result],
        stats: Stats,
        budget: Budget | None,
        length: Callable[[], int],
    ) -> None:
        self._results, self._stats, self._budget, self._length = results, stats, budget, length

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        stats, asked = self._stats, perf_counter()
        for result in self._results:
            if result.error is not None:
                try:
                    raise result.error
                finally:
                    result.error = None
            if (facts := result.facts) is not None:
                stats.add(facts, self._budget)
                if facts.skipped_rows and not facts.rows:
                    continue
            stats.batches += 1
            stats.wait_seconds += perf_counter() - asked
            batch, result.batch = result.batch, None
            return batch
        raise StopIteration

    def close(self) -> None:
        """Leaves the pass now, as dropping this iterator would."""
        self._results = iter(())


def planned_pass(
    cursor: Cursor,
    prepare: Callable[[], Callable[[EpochPlan], Iterator[Result]]],
    *,
    skipped_steps: int,
    observer: PassObserver | None,
    stats: Stats,
    reads_files: bool,
) -> Iterator[Result]:
    """The cursor's next pass. A generator, so a bare `iter()` starts nothing and names no epoch.

    `prepare` gives the function that builds a plan's batches. `reads_files` says that the rows'
    lengths come from files.
    """
    build = prepare()
    cursor.require_same_length()
    plan, this_pass = cursor.begin(skipped_steps)
    check = None
    try:
        check = PassCheck(cursor, this_pass) if this_pass.world_size > 1 else None
        with observer.running(plan, this_pass.world_size) if observer else nullcontext():
            results = build(plan)
            while True:
                if check:
                    check.before_next_batch()
                try:
                    result = next(results)
                except StopIteration:
                    break
                except (Exception, KeyboardInterrupt) as error:
                    result = Result(error=error)
                if result.error is None:
                    cursor.deliver(this_pass)
                    is_last = this_pass.delivered == this_pass.batch_count
                    stats.repeated_rows += plan.repeated_rows if is_last else 0
                    facts = result.facts
                    if observer:
                        observer.end_of_dataloader = is_last
                        observer.is_substitute = bool(facts and facts.substitutes)
                    is_left_out = bool(facts and facts.skipped_rows and not facts.rows)
                    this_pass.left_out += is_left_out
                    yield result
                    if is_left_out:
                        continue  # It was not the program that asked for the next.
                else:
                    is_owed = isinstance(result.error, KeyboardInterrupt | BatchTimeoutError)
                    if isinstance(result.error, KeyboardInterrupt):
                        # It may have stopped the workers. If the caller goes on, so does the plan.
                        results = build(plan.rest_after(this_pass.delivered))
                    elif reads_files and not is_owed:
                        cursor.failed_rows = list(plan[this_pass.delivered])
                    # The error's traceback may keep this iterator long after the loop has ended.
                    this_pass.is_open = False
                    yield result
                    this_pass.is_open = True
                    if not is_owed:
                        cursor.deliver(this_pass)  # Only now: a state saved on the error retries.
                if this_pass.delivered:
                    cursor.commit(this_pass)
            cursor.commit(this_pass)
            this_pass.is_exhausted = True
    finally:
        results = iter(())  # An error's traceback may keep this frame, but not the workers.
        cursor.end(this_pass)
        if check:
            check.leave()

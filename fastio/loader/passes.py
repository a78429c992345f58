"""One pass over planned batches, and the count of them that training has had."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from fastio.batching import EpochPlan
from fastio.batching.cursor import Cursor
from fastio.loader.agreement import PassCheck
from fastio.loader.delivery import Built, Failed, next_or_failure
from fastio.loader.stats import Stats


class PassObserver(Protocol):
    """Follows a Loader's planned passes on behalf of a trainer."""

    end_of_dataloader: bool
    """Set before each batch is delivered: whether it is the pass's last."""

    def running(self, plan: EpochPlan, world_size: int) -> AbstractContextManager[None]: ...


def planned_pass(
    cursor: Cursor,
    build: Callable[[EpochPlan], Iterator[Built]],
    *,
    skipped_steps: int,
    observer: PassObserver | None,
    stats: Stats,
    reads_files: bool,
) -> Iterator[Built | Failed]:
    """Starts the cursor's next pass. `reads_files` says that the rows' lengths come from files."""
    plan, this_pass = cursor.begin(skipped_steps)
    check = PassCheck(cursor, this_pass)
    try:
        with observer.running(plan, this_pass.world_size) if observer else nullcontext():
            results = build(plan)
            check.before_next_batch()
            while (built := next_or_failure(results)) is not None:
                if isinstance(built, Built):
                    this_pass.delivered += 1
                    if this_pass.is_over:
                        stats.repeated_rows += plan.repeated_rows
                    if observer:
                        observer.end_of_dataloader = this_pass.is_over
                    yield built
                elif built.is_interrupt:
                    # It has stopped the workers. If the caller goes on, so does the plan.
                    results = build(plan.rest_after(this_pass.delivered))
                    this_pass.was_left = True
                    yield built
                    this_pass.was_left = False
                elif built.is_timeout:
                    yield built
                else:
                    cursor.failed_rows = list(plan[this_pass.delivered]) if reads_files else ()
                    yield built
                    this_pass.delivered += 1  # Only now: a state saved on the error retries it.
                if this_pass.delivered:
                    cursor.commit(this_pass)
                check.before_next_batch()
            cursor.commit(this_pass)
    finally:
        results = iter(())  # An error's traceback may keep this frame, but not the workers.
        this_pass.was_left = True
        check.leave()

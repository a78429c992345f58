"""`on_error="skip"`: counts bad rows, and stops a run that is mostly bad."""

import logging
from collections.abc import Mapping

from fastio.errors import FastioError

_logger = logging.getLogger("fastio")

# The failure limit is a share of at least this many loads, so a bad start does not end a run.
_FEWEST_LOADS = 1000


class SkipLog:
    """The bad rows of one dataset in this process."""

    def __init__(self, row_count: int, max_skipped_fraction: float) -> None:
        self.causes: dict[int, str] = {}
        self._fewest_loads = min(row_count, _FEWEST_LOADS)
        self._max_fraction = max_skipped_fraction
        self._loads = 0
        self._failures = 0

    def record(self, loads: int, failures: Mapping[int, FastioError], is_substitute: bool) -> None:
        for row, error in failures.items():
            cause = str(error)
            if self.causes.setdefault(row, cause) is cause:
                _logger.warning("skipping row %d: %s", row, cause)
        if is_substitute:  # Trying one does not count towards the limit.
            return
        self._loads += loads
        self._failures += len(failures)
        if failures and self._failures > self._max_fraction * max(self._loads, self._fewest_loads):
            last = [*failures.values()][-1]
            raise FastioError(
                f"{self._failures} of the {self._loads} rows loaded so far were bad, which is over "
                f"max_skipped_fraction={self._max_fraction:g}. The latest: {last}"
            ) from last

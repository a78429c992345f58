"""A Loader's running totals."""

from dataclasses import dataclass, field
from typing import Any

from fastio.pipeline import BatchFacts


@dataclass
class Stats:
    batches: int = 0
    wait_seconds: float = 0.0
    budget_overruns: int = 0
    repeated_rows: int = 0
    totals: BatchFacts = field(default_factory=BatchFacts)

    def add(self, facts: BatchFacts, wait_seconds: float, is_overrun: bool) -> None:
        self.batches += 1
        self.wait_seconds += wait_seconds
        self.budget_overruns += is_overrun
        self.totals.add(facts)

    def as_dict(self) -> dict[str, Any]:
        totals = self.totals
        return {
            "batches": self.batches,
            "wait_seconds": self.wait_seconds,
            "rows": totals.rows,
            "audio_seconds": totals.audio_seconds,
            "padded_seconds": totals.padded_seconds,
            "skipped_rows": totals.skipped_rows,
            "substitute_rows": totals.substitutes,
            "repeated_rows": self.repeated_rows,
            "budget_overruns": self.budget_overruns,
            "cache_hits": totals.cache_hits,
            "cache_misses": totals.cache_misses,
            "stage_seconds": dict(totals.stage_seconds),
        }

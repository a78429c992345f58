"""One iteration over a sampler."""

from dataclasses import dataclass

from fastio.batching.state import Position
from fastio.errors import SettingError


@dataclass
class Pass:
    start: Position
    world_size: int
    batch_count: int
    delivered: int = 0
    """Counted by whoever hands the batches to training."""
    was_left: bool = False

    @property
    def is_over(self) -> bool:
        return self.was_left or self.delivered == self.batch_count

    def position_after(self, batches: int) -> Position:
        if batches > self.batch_count:
            raise SettingError(
                f"batches_delivered={batches}, but this pass has {self.batch_count} batches"
            )
        if batches == self.batch_count:
            return Position(self.start.epoch + 1)
        return self.start.after(batches, self.world_size)

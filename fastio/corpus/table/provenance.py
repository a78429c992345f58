"""How a manifest was read: which column became what, and whether the audio was found."""

from dataclasses import dataclass
from typing import NamedTuple

EXTRA = "extra"
_SAMPLE_CHARACTERS = 60


class ColumnUse(NamedTuple):
    name: str
    """The column's name or, without a header, its position."""
    role: str
    """One of `roles.ROLES`, or "extra"."""
    sample: str
    """The start of one of its cells."""

    @property
    def place(self) -> str:
        return f"column {self.name}" if self.name.isdigit() else repr(self.name)


@dataclass(frozen=True)
class Provenance:
    columns: tuple[ColumnUse, ...] = ()
    skipped_rows: int = 0
    """Rows that the manifest marks as not to be used."""
    audio_is_missing: bool = False
    """Whether none of the few files that were looked for is there."""

    def __add__(self, other: "Provenance") -> "Provenance":
        known = {use[:2] for use in self.columns}
        return Provenance(
            self.columns + tuple(use for use in other.columns if use[:2] not in known),
            self.skipped_rows + other.skipped_rows,
            self.audio_is_missing and other.audio_is_missing,
        )


def shortened(text: str, characters: int = _SAMPLE_CHARACTERS) -> str:
    return text if len(text) <= characters else text[: characters - 3] + "..."

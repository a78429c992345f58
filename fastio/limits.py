"""Bounds on input, far above real use, that keep a damaged file from exhausting memory."""

from dataclasses import dataclass, fields

from fastio.errors import SettingError

_ALWAYS_UNPACKED_BYTES = 64 << 20


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Input beyond a limit is refused before anything is allocated. Pass `limits=` to raise one."""

    max_seconds: float = 6 * 3600
    """Audio decoded for one clip. A recording may be longer if only a segment of it is read."""
    max_channels: int = 64
    max_sample_rate: int = 768_000
    max_line_bytes: int = 16 << 20
    """One line of a manifest."""
    max_decompressed_bytes: int = 16 << 30
    """A compressed manifest, once unpacked."""
    max_compression_ratio: float = 250
    """Unpacked bytes for each stored byte of a file that unpacks to more than 64 MiB."""
    max_gzip_ratio: float = 50
    """The same for a gzipped manifest, all of which is held in memory, beyond 64 MiB."""
    max_array_bytes: int = 1 << 30
    """One `.npy` array of an extra column."""
    max_optional_keys: int = 128
    """Keys of a manifest's rows beyond those that its widest row has."""
    max_window_bytes: int = 1 << 30
    """Shards that a rank shuffles together. Two windows lie in temporary files at a time."""
    allow_partial_streams: bool = False
    """Read Ogg streams that lack their first pages or break off, as a recorded broadcast may."""
    keep_snapshot: bool = False
    """Open a folder from `fastio index` although files have been added to its corpus since."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is not bool and not (value := getattr(self, field.name)) > 0:
                raise SettingError(f"Limits.{field.name} must be positive, got {value!r}")

    def unpacked_bytes(self, stored_bytes: int) -> int:
        """The most that a compressed file of this size may unpack to."""
        in_proportion = max(_ALWAYS_UNPACKED_BYTES, stored_bytes * self.max_compression_ratio)
        return int(min(in_proportion, self.max_decompressed_bytes))


DEFAULT_LIMITS = Limits()

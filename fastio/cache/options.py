"""`Cache`."""

import os
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from pathlib import Path
from typing import Literal

from fastio.errors import SettingError

StoreChoice = Literal["auto", "audio", "features"]


@dataclass(frozen=True)
class Cache:
    """Where and how a `SpeechDataset` keeps what it computes. `cache=DIR` means `Cache(DIR)`.

    Args:
        location: A folder, or `"memory"`.
        store: Whether to keep `"audio"` or `"features"`. By default features are kept if they are
            no larger than float32 audio, and the others are computed from kept audio.
        float16: Round the kept features to half precision, in the first epoch too.
        check_sources: Compare each file's size and time with its entry's when the dataset opens.
        max_bytes: The cap of `"memory"`. By default, this rank's share of a quarter of the RAM.

    Example:
        >>> SpeechDataset("cv/train.tsv", features="nemo", cache=Cache("/tmp/cv", float16=True))
    """

    location: str | os.PathLike[str]
    _: KW_ONLY
    store: StoreChoice = "auto"
    float16: bool = False
    check_sources: bool = True
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.location, str | os.PathLike) or self.location == "":
            raise SettingError(f"a cache is a folder or 'memory', got {self.location!r}")
        if "://" in os.fspath(self.location):
            raise SettingError(f"a cache must be on a local or mounted disk, not {self.location}")
        if self.store not in ("auto", "audio", "features"):
            raise SettingError(f"store must be 'auto', 'audio' or 'features', got {self.store!r}")
        if self.max_bytes is not None:
            if self.location != "memory":
                raise SettingError("max_bytes caps cache='memory'; a folder's cap is its disk")
            if not (isinstance(self.max_bytes, Real) and 4096 <= self.max_bytes < 2**62):
                raise SettingError(f"max_bytes must be 4096 or more, got {self.max_bytes!r}")


CacheArgument = Cache | str | os.PathLike[str] | None


def absolute_folder(location: str | os.PathLike[str]) -> Path:
    return Path(location).expanduser().absolute()

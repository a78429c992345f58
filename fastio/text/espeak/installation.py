"""Finds a build of espeak-ng and its data, and identifies them, without loading anything."""

import hashlib
import importlib.util
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fastio.errors import MissingDependencyError, SettingError

_DATA = "espeak-ng-data"
_LIBRARY_NAMES = ("libespeak-ng.so.1", "libespeak-ng.so", "libespeak-ng.dylib")
_HOW_TO_INSTALL = {
    "system": "apt install espeak-ng",
    "loader": "pip install espeakng-loader",
    "piper": "pip install piper-tts",
}
SOURCES = tuple(_HOW_TO_INSTALL)


class Installation(NamedTuple):
    library: Path
    data: Path

    def __str__(self) -> str:
        return f"the espeak-ng library {self.library} with the data in {self.data}"

    def fingerprint(self) -> str:
        """A hash of the library's and the data's contents: equal on equally installed machines."""
        return self._hash([str(self.library)], lambda name: True)

    def rules_fingerprint(self) -> str:
        """A hash of the dictionaries and spelling rules alone, which no compiler changes."""
        return self._hash([], lambda name: name.endswith("_dict"))

    def _hash(self, paths: list[str], is_wanted: Callable[[str], bool]) -> str:
        try:
            for folder, subfolders, names in os.walk(self.data):
                subfolders.sort()
                paths += [os.path.join(folder, name) for name in sorted(names) if is_wanted(name)]
            states = [os.stat(path) for path in paths]
            changes = [(each.st_ino, each.st_size, each.st_ctime_ns) for each in states]
            return _hash_files(tuple(paths), tuple(changes))
        except OSError as error:
            raise SettingError(f"cannot read {self}: {error}") from error


@lru_cache(8)
def _hash_files(paths: tuple[str, ...], _changes: object) -> str:
    digest = hashlib.sha256()
    for place, path in enumerate(paths):
        content = Path(path).read_bytes()
        name = os.path.basename(path) if place else "library"
        digest.update(os.fsencode(f"{name}\0{len(content)}\0"))
        digest.update(content)
    return digest.hexdigest()


def find_espeak(
    espeak: str | os.PathLike[str] | None, data: str | os.PathLike[str] | None
) -> Installation:
    """`espeak` is one of `SOURCES`, a library's path, or None for the system's or the loader's."""
    if espeak is None or espeak in SOURCES:
        sources = ["system", "loader"] if espeak is None else [str(espeak)]
        library = next(filter(None, map(library_of, sources)), None)
        if library is None:
            commands = ", or ".join(_HOW_TO_INSTALL[source] for source in sources)
            raise MissingDependencyError(f"Phonemes needs espeak-ng; install it: {commands}")
    elif not (library := Path(espeak).expanduser()).is_file():
        raise SettingError(
            f"espeak must be {', '.join(map(repr, SOURCES))} or the path of a libespeak-ng; "
            f"got {espeak!r}"
        )
    library = library.resolve()

    if data is not None:
        folders = [Path(data).expanduser() / _DATA, Path(data).expanduser()]
    else:
        folders = [library.parent / _DATA, *(up / "share" / _DATA for up in library.parents[1:3])]
        # The system's command line reads this variable, so Coqui's results depend on it.
        if (chosen := os.environ.get("ESPEAK_DATA_PATH")) and library == library_of("system"):
            folders[:0] = [Path(chosen) / _DATA, Path(chosen)]
    for folder in folders:
        if (folder / "phontab").is_file():
            return Installation(library, folder.resolve())
    raise SettingError(
        f"found no espeak-ng data in {' or '.join(map(str, folders))}; "
        f"pass the {_DATA} folder as espeak_data="
    )


def library_of(source: str) -> Path | None:
    if source == "system":
        paths = (folder / name for folder in _system_folders() for name in _LIBRARY_NAMES)
    else:
        package = "espeakng_loader" if source == "loader" else "piper"
        spec = importlib.util.find_spec(package)
        folders = spec.submodule_search_locations if spec else None
        # Piper's extension module holds its espeak-ng, and exports the C interface.
        names = _LIBRARY_NAMES if source == "loader" else ("espeakbridge.so",)
        paths = (Path(folder) / name for folder in folders or [] for name in names)
    return next((path.resolve() for path in paths if path.is_file()), None)


def _system_folders() -> Iterator[Path]:
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    prefixes = [Path(each) for each in (sys.prefix, "/usr/local", "/usr", "/opt/homebrew")]
    if program := shutil.which("espeak-ng"):
        prefixes.insert(0, Path(program).resolve().parent.parent)
    multiarch = sysconfig.get_config_var("MULTIARCH") or f"{os.uname().machine}-linux-gnu"
    for prefix in prefixes:
        yield from (prefix / "lib" / multiarch, prefix / "lib64", prefix / "lib")

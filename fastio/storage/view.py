"""What one reading of a corpus has seen of the storage.

The rows follow from what the readers were told. So if the same questions get the same answers
later, and the files that were read have not changed, the rows can be taken from an index.
"""

import glob
import hashlib
import os
import stat
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from fastio.storage.remote import is_url
from fastio.storage.remote_view import RemoteView

Kind = Literal["file", "folder", "other", "absent"]
Answers = Mapping[str, Mapping[str, Any]]
"""As JSON: `kinds` by path, `folders` with their time and digest, `patterns` with a digest, the
remote `trees` that were listed at once, and `searches` of folders with their time, endings and
digest."""

# A training run leaves these beside its corpus, and no reader takes rows from them.
_IGNORED_SUFFIXES = (".log", ".out", ".err", ".ckpt", ".pth", ".py", ".sh", ".md", ".lock")
_COMMON_SUFFIXES = (".json", ".txt")
_SETTLED_NS = 2 * 10**9
"""A folder may change again within one tick of its clock, so a recent time proves nothing."""


class View:
    """The first answer to each question is kept, so a change during the reading is seen later."""

    def __init__(self) -> None:
        self.remote = RemoteView()
        self.answers: dict[str, dict[str, Any]] = {"kinds": {}, "folders": {}, "patterns": {}}
        self._found: dict[str, tuple[int, str, str]] = {}
        """The time, endings and listing of each search that found something."""

    def kind(self, name: str) -> Kind:
        found: Kind = self.remote.kind(name) if is_url(name) else _local_kind(name)
        self.answers["kinds"].setdefault(name, found)
        return found

    def list_folder(self, folder: str, *, is_recorded: bool = True) -> tuple[list[str], list[str]]:
        """The sorted names of its files and folders, but no hidden ones. Raises an OSError."""
        modified_ns = _settled_time_ns(folder)
        listed = self.remote.list_folder(folder) if is_url(folder) else _local_listing(folder)
        files, folders = (sorted(filter(_is_shown, names)) for names in listed)
        if is_recorded:
            answer = [modified_ns, _listing_digest(files, folders)]
            self.answers["folders"].setdefault(folder, answer)
        return files, folders

    def search_folder(self, folder: str, endings: str) -> list[str]:
        """A local folder's files if any has one of these lower-case endings, and otherwise none.

        Other files may then come and go unnoticed. The endings have spaces between them.
        """
        modified_ns = _settled_time_ns(folder)
        if _has_ending(folder, endings):
            files = self.list_folder(folder)[0]
            self._found.setdefault(folder, (modified_ns, endings, "/".join(files)))
            return files
        answer = [modified_ns, endings, _digest([])]
        self.answers.setdefault("searches", {}).setdefault(folder, answer)
        return []

    def all_searches(self) -> dict[str, Any]:
        """Also those that found something, for a caller that does not keep those `folders`."""
        return self.answers.get("searches", {}) | {
            folder: [modified_ns, endings, _search_digest(listing.split("/"), endings)]
            for folder, (modified_ns, endings, listing) in self._found.items()
        }

    def glob(self, pattern: str) -> list[str]:
        found = self.remote.glob(pattern) if is_url(pattern) else glob.glob(pattern, recursive=True)
        self.answers["patterns"].setdefault(pattern, _digest(sorted(found)))
        return found

    def first_change(self, answers: Answers) -> str | None:
        """A path or pattern whose answer is no longer the same."""
        for pattern, digest in answers["patterns"].items():
            if _or_none(lambda name: _digest(sorted(self.glob(name))), pattern) != digest:
                return pattern
        folders = answers["folders"]
        for folder, (modified_ns, digest) in folders.items():
            if is_url(folder) and f"{folder}/" in answers.get("trees", ()):
                _or_none(self.remote.list_tree, folder)
            if not (modified_ns and modified_ns == _settled_time_ns(folder)):
                listed = _or_none(self.list_folder, folder)
                if listed is None or _listing_digest(*listed) != digest:
                    return folder
        for folder, (modified_ns, endings, digest) in answers.get("searches", {}).items():
            if not (modified_ns and modified_ns == _settled_time_ns(folder)):
                listed = _or_none(self.list_folder, folder) if _has_ending(folder, endings) else ()
                if _search_digest(listed[0] if listed else [], endings) != digest:
                    return folder
        self.remote.learn(filter(is_url, answers["kinds"]))
        return next((n for n, kind in answers["kinds"].items() if self.kind(n) != kind), None)

    def list_tree(self, folder: str) -> None:
        """Makes one listing answer for all that is below a remote folder."""
        if is_url(folder):
            self.remote.list_tree(folder)
            self.answers.setdefault("trees", {})[f"{folder}/"] = True

    def add(self, answers: Answers) -> None:
        for question, found in answers.items():
            self.answers.setdefault(question, {}).update(found)


_current: ContextVar[View | None] = ContextVar("view", default=None)


def current() -> View:
    """Outside `viewing`, one that remembers nothing."""
    return _current.get() or View()


@contextmanager
def viewing(view: View) -> Iterator[None]:
    outer = _current.set(view)
    try:
        yield
    finally:
        _current.reset(outer)


def _local_kind(path: str) -> Kind:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return "absent"
    return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other"


def _local_listing(folder: str) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            # The entry's own test raises for a link that leads to itself.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            (folders if is_folder else files).append(entry.name)
    return files, folders


def _has_ending(folder: str, endings: str) -> bool:
    """False if it cannot be listed."""
    listing = "/".join([*(_or_none(os.listdir, folder) or ()), ""]).lower()
    return any(f"{ending}/" in listing for ending in endings.split())


def _search_digest(files: list[str], endings: str) -> str:
    """Of those with the endings. A JSON or text file counts only if it is named like another."""
    suffixes = tuple(endings.split())
    names = unicodedata.normalize("NFC", "/".join(files)).lower().split("/")
    stems = {name.partition(".")[0] for name in names if not name.endswith(suffixes)}
    return _digest(
        name
        for name in names
        if name.endswith(suffixes)
        and (name.partition(".")[0] in stems or not name.endswith(_COMMON_SUFFIXES))
    )


def _is_shown(name: str) -> bool:
    return bool(name) and not name.startswith(".") and name != "__MACOSX"


def _settled_time_ns(folder: str) -> int:
    """When a name last came or went, or 0. Unlike the modification time, it cannot be set back."""
    status = None if is_url(folder) else _or_none(os.stat, folder)
    changed_ns = max(status.st_ctime_ns, status.st_mtime_ns) if status else 0
    return changed_ns if changed_ns < time.time_ns() - _SETTLED_NS else 0


def _listing_digest(files: list[str], folders: list[str]) -> str:
    return _digest(
        [*(name for name in files if not name.endswith(_IGNORED_SUFFIXES)), "/", *folders]
    )


def _digest(names: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()[:32]


def _or_none(ask: Callable[[str], Any], name: str) -> Any:
    try:
        return ask(name)
    except (OSError, ValueError):  # A manifest's path may hold a NUL.
        return None

"""The URLs that one reading of a corpus looks at. Each is asked for once, and many side by side."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import IO, Any, Literal

from fastio._util.threads import ordered_map
from fastio.errors import OutageError, StorageError
from fastio.storage import files, patterns, remote
from fastio.storage.blocks import Block
from fastio.storage.remote import RemoteError, RemoteFiles, State
from fastio.storage.shards import BLOCK_BYTES, SHARD_SUFFIXES
from fastio.storage.versions import FEWEST_TO_LIST

_TEXT_NAME = re.compile(
    r"(/[^./]+|\.(csv|gz|jsonl?|lab|list|scp|stm|te?xt|transcript|trn|tsv"
    r"|ctm|rttm|srt|textgrid|vtt))$",
    re.I,
)
_MAX_BYTES_IN_MEMORY = 64 << 10
_MAX_UNKNOWN_BYTES = 1 << 20
"""A larger file whose name is not a text's is read by ranges, since a look may be enough."""
_FIRST_RANGE_BYTES = 64 << 10


def top_depth(url: str) -> int:
    """How many parts the highest folder has: a bucket, or `hf://datasets/OWNER/NAME`."""
    if not url.startswith("hf://"):
        return 1
    return 3 if url.startswith(("hf://datasets/", "hf://spaces/")) else 2


class RemoteView:
    """Takes names: URLs that have no query, and in which only the part the user gave is quoted."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        """The URL of each name that the user gave."""
        self._queries: dict[str, str] = {}
        """For every folder above those on a web server, the signature to try below it."""
        self._states: dict[str, State | RemoteError] = {}
        self._listings: dict[str, dict[str, bool]] = {}
        """For each folder, its names and whether each is a folder."""
        self._trees: set[str] = set()
        self._contents: dict[str, bytes | Block] = {}
        self._latest_start = "", b""
        """A name and its first bytes, at which each format has a look."""

    def introduce(self, url: str) -> str:
        """The name of a URL that the user gave."""
        if remote.can_list(url):
            return url.rstrip("/")
        name, mark, query = url.partition("?")
        self._given[name := name.rstrip("/")] = url
        signature = mark + query if remote.has_secret(f"http://host/{mark}{query}") else ""
        for folder in [name, *_above(name)]:
            self._queries.setdefault(folder, signature)
        return name

    def url(self, name: str) -> str:
        return self._given.get(name) or self._fetcher(name).url(name)

    def fetcher(self, prefix: str, first_path: str) -> RemoteFiles:
        """For the rows whose paths start with `prefix`, which is empty for whole URLs."""
        if any(self._queries.values()) and self._fetcher(first_path).query:
            self.kind(first_path)  # It shows whether the signature is good for them.
        found = self._fetcher(prefix or first_path)
        return RemoteFiles(prefix, found.query, found.signed_prefix if found.query else "")

    def state(self, name: str) -> State:
        if name not in self._states:
            self._states[name] = (
                _not_found() if self._listed_as(name) is not None else self._ask(name)
            )
        if isinstance(found := self._states[name], RemoteError):
            raise found
        return found

    def known_versions(self, urls: Iterable[str]) -> dict[str, str | None]:
        """Of those that a listing or a request has told of."""
        found = ((url, self._states.get(url)) for url in urls)
        return {url: state.version for url, state in found if isinstance(state, State)}

    def learn(self, names: Iterable[str]) -> None:
        """Asks for many states at once."""
        folders = defaultdict(list)
        for name in names:
            if name not in self._states and self._listed_as(name) is None:
                folders[name.rpartition("/")[0]].append(name)
        for folder, own in folders.items():
            # Clips come in folders that take far longer to list.
            shards = sum(name.lower().endswith(SHARD_SUFFIXES) for name in own)
            if remote.can_list(folder) and max(shards, len(own) // 16) >= FEWEST_TO_LIST:
                with suppress(RemoteError):  # A bucket may allow reading but not listing.
                    self.list_folder(folder)
        new = [name for own in folders.values() for name in own if self._listed_as(name) is None]
        found = ordered_map(self._ask, new, remote.DEFAULT_REQUESTS, "requests")
        self._states.update(zip(new, found, strict=True))

    def kind(self, name: str) -> Literal["file", "folder", "absent"]:
        name = name.rstrip("/")
        if known := self._listed_as(name):
            return known
        if len(name.split("/")) - 2 > top_depth(name):
            with suppress(RemoteError):
                self.state(name)
                return "file"
        # A name with an extension is hardly a folder, and most that are asked for are clips.
        if remote.can_list(name) and not re.search(r"/.*/.*/.*\.[a-z]\w{1,6}$", name, re.I):
            with suppress(RemoteError):
                self.list_folder(name)
                return "folder"
        return "absent"

    def list_folder(self, folder: str) -> tuple[list[str], list[str]]:
        """Its files and folders. Of a web server's, only those that the user gave are known."""
        folder = folder.rstrip("/")
        if not remote.can_list(folder):
            parts = (name.rpartition("/") for name in self._given)
            return [name for above, _, name in parts if above == folder], []
        if folder not in self._listings and not self._is_in_tree(folder):
            self._listings[folder] = self._listed(folder, recursive=False).get(folder, {})
        if not (names := self._listings.get(folder)):
            raise _not_found()
        return [n for n in names if not names[n]], [n for n in names if names[n]]

    def list_tree(self, folder: str) -> None:
        if remote.can_list(folder) and not self._is_in_tree(folder):
            self._listings |= self._listed(folder, recursive=True)
            self._trees.add(folder)

    def glob(self, pattern: str) -> list[str]:
        folder, rest = patterns.split_glob(pattern)
        if not remote.can_list(folder):
            raise RemoteError("a web server has no folder to list")
        if "/" in rest or "**" in rest:
            self.list_tree(folder)
            below = [each for each in self._listings if f"{each}/".startswith(f"{folder}/")]
        else:
            with suppress(FileNotFoundError):
                self.list_folder(folder)
            below = [folder]
        names = (f"{each}/{name}" for each in below for name in self._listings.get(each, ()))
        return [name for name in names if patterns.matches(rest, name[len(folder) + 1 :])]

    def download_texts(self, places: Iterable[str]) -> None:
        """Fetches what is named like text among these files, and in these folders' trees."""
        tops = set(places)
        names = [
            name
            for name, state in self._states.items()
            if isinstance(state, State) and name not in self._contents and _is_text_name(name)
            if name in tops or not self._trees.isdisjoint(tops.intersection(_above(name)))
        ]

        def download(name: str) -> None:
            with suppress(RemoteError):  # Opening it tells why, if it is needed.
                self._content(name)

        list(ordered_map(download, names, remote.DEFAULT_REQUESTS, "requests"))

    def open(self, name: str) -> IO[Any]:
        size_bytes, version = self.state(name)
        is_shard = name.lower().endswith(SHARD_SUFFIXES)
        if (
            size_bytes > 0
            and not _is_text_name(name)
            and (is_shard or size_bytes > _MAX_UNKNOWN_BYTES)
        ):
            read = partial(self._read_ahead, name, version)
            return io.BufferedReader(files.RangeFile(size_bytes, read))
        if isinstance(content := self._content(name), Block):
            return open(content.load().path, "rb")
        return io.BufferedReader(io.BytesIO(content))

    def _read_ahead(
        self, name: str, version: str | None, start: int, stop: int
    ) -> tuple[int, bytes]:
        """The further a reader has come, the more it is given."""
        if self._latest_start[0] == name and start < len(self._latest_start[1]):
            return 0, self._latest_start[1]
        url = self.url(name)
        span = start, max(stop, start + min(max(start, _FIRST_RANGE_BYTES), 2 * BLOCK_BYTES))
        data = files.read_range(url, version, *span) if version else remote.read(url, span)[0]
        if not start:
            self._latest_start = name, data
        return start, data

    def _content(self, name: str) -> bytes | Block:
        if name not in self._contents:
            url, is_small = self.url(name), 0 <= self.state(name).size_bytes <= _MAX_BYTES_IN_MEMORY
            self._contents[name] = (
                remote.read(url)[0] if is_small else Block(partial(remote.download, url)).load()
            )
        return self._contents[name]

    def _fetcher(self, name: str) -> RemoteFiles:
        folder = next((each for each in _above(name) if each in self._queries), None)
        if folder is None:
            return RemoteFiles("")
        return RemoteFiles(f"{folder}/", self._queries[folder], f"{_above(name)[-1]}/")

    def _ask(self, name: str) -> State | RemoteError:
        is_guess = not remote.can_list(name) and name not in self._given
        found = _state_or_error(url := self.url(name), is_guess)
        if is_guess and isinstance(found, RemoteError) and found.kind != "missing":
            plain = url.removesuffix(self._fetcher(name).query)
            if plain != url and isinstance(unsigned := _state_or_error(plain, True), State):
                # The signature was for the manifest alone, and what it lists is public.
                self._queries |= {f: "" for f in _above(name) if f in self._queries}
                return unsigned
        return found

    def _listed_as(self, name: str) -> Literal["file", "folder", "absent"] | None:
        """None unless a listing tells."""
        folder, _, own = name.rpartition("/")
        if self._listings.get(name):
            return "folder"
        if folder not in self._listings and not self._is_in_tree(folder):
            return None
        is_folder = self._listings.get(folder, {}).get(own)
        return "absent" if is_folder is None else "folder" if is_folder else "file"

    def _is_in_tree(self, folder: str) -> bool:
        return bool(self._trees) and not self._trees.isdisjoint([folder, *_above(folder)])

    def _listed(self, top: str, *, recursive: bool) -> dict[str, dict[str, bool]]:
        listings: dict[str, dict[str, bool]] = defaultdict(dict)
        for path, state in remote.list_folder(top, recursive=recursive).items():
            *steps, own = path.split("/")
            if {"", ".", ".."} & {*steps, own}:
                if state and own:
                    raise RemoteError(f"no path could name the object {path!r}")
                continue
            folder = top
            for step in steps:
                listings[folder][step] = True
                folder += f"/{step}"
            listings[folder].setdefault(own, state is None)
            if state:
                self._states[f"{top}/{path}"] = state
        return listings


class _NotFoundError(RemoteError, FileNotFoundError):
    pass


def _not_found() -> RemoteError:
    return _NotFoundError("not found", "missing")


def _state_or_error(url: str, is_guess: bool) -> State | RemoteError:
    try:
        return remote.state_of(url)
    except RemoteError as error:
        return error.with_traceback(None)
    except StorageError as error:
        # A web server's login or signature need not be good for a name that a reader has guessed.
        if not is_guess or isinstance(error, OutageError):
            raise
        return RemoteError(error.cause, error.kind)


def _above(name: str) -> list[str]:
    """Its folders, the nearest first."""
    steps = name.split("/")
    return ["/".join(steps[:count]) for count in range(len(steps) - 1, 2, -1)]


def _is_text_name(name: str) -> bool:
    return bool(_TEXT_NAME.search(name)) and not name.lower().endswith(SHARD_SUFFIXES)

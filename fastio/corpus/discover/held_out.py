"""Gives a held-out source the speaker and language numbers of its training twin."""

import glob
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from fastio.corpus.discover.files import list_folder
from fastio.corpus.discover.shard_lists import scans_of_source
from fastio.corpus.parse.chunks import Options
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError, FastioError, FastioWarning, SettingError, StorageError
from fastio.storage import patterns, remote, view
from fastio.storage.paths import exists, is_dir, is_file, path_of
from fastio.storage.shards import SHARD_SUFFIXES, Shard

Read = Callable[[Any, dict[str, tuple[str, ...]]], Table]
"""Opens a source with this one's options, but for the given `split` or `subset`."""

# A word may start at a capital, as in `myValSet`.
_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{})(?=(?i:set|list|data)?(?![a-z]))"
_HELD_OUT = re.compile(
    _WORD.format(
        "validation|validate|valid|val|dev|testing|test|tst|evaluation|eval|h[eo]ld[-_]?out"
    )
)
_TRAINING = re.compile(_WORD.format("training|train"))
# A file's number in a series, and all that follows it but the extension.
_SERIAL = re.compile(r"(\{|_OP_|[*?[]|\d{3}|\d+(?=[-_.]of|\.[a-z.]+$)).*?(?=(\.[a-z]+)+$)", re.I)
_IN_A_SERIES = re.compile(r"\{\d|_OP_\d|(?<!\d)0\d\d")
_FOLDERS_TRIED = 2
_MAX_NEW_SCANS = 64
"""More shards than these are not scanned unasked, since that can take hours."""


def numbered_like_training(table: Table, source: Any, options: Options, read: Read) -> Table:
    columns = {"speakers": table.speakers, "languages": table.languages}
    own = {kind: labels for kind, labels in columns.items() if labels and _is_open(labels)}
    if not own:
        return table
    given = source if type(source) in (list, tuple) else [source]
    names = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
    has_shards = any(isinstance(root.fetcher, Shard) for root in table.roots)
    pairing = _Pairing(names[0] if names else "", own, options if has_shards else None, read)
    training = pairing.with_names(names) or _training_split(source, options, read)
    changes: dict[str, Any] = {
        kind: labels.following(theirs.numbering)
        for kind, labels in own.items()
        if training is not None and (theirs := getattr(training, kind))
    }
    return replace(table, **changes) if changes else table


def _is_open(labels: Labels) -> bool:
    return not labels.chosen and not labels.are_own_numbers


def _quietly(read: Read, source: Any, changes: dict[str, tuple[str, ...]]) -> Table:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FastioWarning)  # They are not about the held-out rows.
        return read(source, changes)


def _training_split(source: Any, options: Options, read: Read) -> Table | None:
    for argument, names in {"split": options.split, "subset": options.subset}.items():
        for word in ("train", "training") if names and all(map(_HELD_OUT.search, names)) else ():
            with suppress(SettingError):  # It may have no such split.
                return _quietly(read, source, {argument: (word,)})
    return None


class _Pairing:
    def __init__(
        self, name: str, own: dict[str, Labels], scanning: Options | None, read: Read
    ) -> None:
        """`scanning` is None unless the held-out rows are in shards."""
        self._name, self._own, self._scanning, self._read = name, own, scanning, read
        self._is_there = cache(_is_there)

    def with_names(self, names: list[str]) -> Table | None:
        """The training rows of sources that are all held out."""
        found: dict[str, bool] = {}
        for name in names:
            if not (candidates := self._candidates(name)):
                return None
            found |= candidates
        tables = {path: self._table(path, is_twin) for path, is_twin in found.items()}
        if not (opened := {path: table for path, table in tables.items() if table is not None}):
            return None
        first, *others = opened.values()
        together = sum(others, first)
        if not all(found.values()):
            self._require_agreement(opened, together)
        return together

    def _candidates(self, name: str) -> dict[str, bool]:
        """What may be the training data, each with whether it is an exact twin."""
        if remote.is_url(name) and not remote.can_list(name) and "?" in name:
            return {}  # A signature is for one URL.
        name = name if remote.is_url(name) else os.path.abspath(os.path.expanduser(name))
        steps = name.rstrip("/").split("/")
        first = 3 if remote.is_url(name) else 1  # Never another host or bucket.
        for place in reversed(range(first, len(steps))[-1 - _FOLDERS_TRIED :]):
            if _TRAINING.search(steps[place]):
                return {}
            if not _HELD_OUT.search(steps[place]):
                continue
            for twin in _twins(steps, place, first):
                if self._is_there(whole := self._whole_series(twin)):
                    return {whole: True}
            if remote.is_url(name) and not remote.can_list(name):
                return {}
            unlisted = (CorpusError, remote.RemoteError) if remote.is_url(name) else ()
            with suppress(*unlisted):  # A bucket may allow reading but not listing.
                if (found := self._neighbours(name, steps, place)) is not None:
                    return dict.fromkeys(found, False)
        return {}

    def _neighbours(self, name: str, steps: list[str], place: int) -> list[str] | None:
        """Training data beside the step at `place`. None leaves it to the folder above."""
        if place == len(steps) - 1 and not name.endswith(SHARD_SUFFIXES) and is_file(name):
            return _lists_beside(name)
        others = map(self._whole_series, _folders_beside(steps, place))
        return [p for p in others if self._is_there(p) and is_dir(p) == is_dir(name)] or None

    def _whole_series(self, twin: str) -> str:
        """A training set has more shards than the held-out one names."""
        folder, _, name = twin.rpartition("/")
        is_shard = name.lower().endswith(SHARD_SUFFIXES)
        if not (is_shard or (_IN_A_SERIES.search(name) and "." in name and not is_dir(twin))):
            return twin
        whole, count = _SERIAL.subn("*", name, count=1)
        if remote.is_url(twin) and not remote.can_list(twin):
            if count and self._is_there(next(patterns.expand_ranges(twin))):
                raise self._ask(f"a web server cannot list all the shards like {twin}")
            return twin
        if word := (is_shard and _TRAINING.search(whole)):  # `dev.tar` goes with `train-0.tar`.
            whole = whole[: word.end()] + re.sub(r"^[-_.]?\*?(?=\.)", "*", whole[word.end() :])
        is_literal = not remote.is_url(twin) and is_dir(folder)
        return f"{glob.escape(folder) if is_literal else folder}/{whole}" if "*" in whole else twin

    def _table(self, path: str, is_twin: bool) -> Table | None:
        try:
            scans = scans_of_source(path, self._scanning) if self._scanning else []
            if (count := sum(not scan.is_done for scan in scans)) <= _MAX_NEW_SCANS:
                return _quietly(self._read, path, {})
        except StorageError:
            raise
        except FastioError as error:
            if not is_twin:
                return None
            cause = f"it takes its numbers from {path}, which does not open"
            raise self._ask(cause, "The cause:", *str(error).split("\n")) from None
        raise self._ask(f"{count} shards of {path} would have to be scanned for them")

    def _require_agreement(self, tables: dict[str, Table], together: Table) -> None:
        for kind, labels in self._own.items():
            columns = filter(None, (getattr(each, kind) for each in (*tables.values(), together)))
            numberings = [column.numbering for column in columns]
            for name in labels.names:
                if len({each[name] for each in numberings if name in each}) > 1:
                    lists = ", ".join(list(tables)[:4])
                    raise self._ask(f"that of {name!r} depends on which of {lists} you train on")

    def _ask(self, cause: str, *details: str) -> CorpusError:
        kinds = [kind.removesuffix("s") for kind in self._own]
        maps = " and ".join(f"{kind}_map=" for kind in kinds)
        return CorpusError(
            f"{self._name} needs the training corpus's {' and '.join(kinds)} numbers, but {cause}. "
            f"Pass {maps} of that corpus or, to do without, columns={dict.fromkeys(kinds)}",
            *details,
        )


def _is_there(name: str) -> bool:
    with suppress(remote.RemoteError):  # A bucket may allow reading but not listing.
        if "*" in name and (not remote.is_url(name) or remote.can_list(name)):
            return bool(view.current().glob(name))
        return exists(next(patterns.expand_ranges(name)))
    return False


def _twins(steps: list[str], place: int, first: int) -> Iterator[str]:
    for word in ("train", "training", "Train", "TRAIN"):
        # In `test/test.csv` and `train/train.csv`, the folder differs too.
        for start in (max(first, place - 1), place):
            yield "/".join([*steps[:start], *(_HELD_OUT.sub(word, s) for s in steps[start:])])


def _lists_beside(path: str) -> list[str]:
    """`train_1.json` and `train_2.json` for `dev.json`, or `list.csv` for `list_val.csv`."""
    folder, name = os.path.split(path)
    suffix = os.path.splitext(name)[1]
    plain = re.sub(rf"[-_.]?{_HELD_OUT.pattern}", "", name).lstrip("-_")
    others = [other for other in list_folder(path_of(folder))[0] if other.endswith(suffix)]
    found = [other for other in others if _TRAINING.search(other) and not _HELD_OUT.search(other)]
    found = found or [other for other in (plain, f"metadata{suffix}") if other in others][:1]
    return list(filter(is_file, (os.path.join(folder, other) for other in found)))


def _folders_beside(steps: list[str], place: int) -> list[str]:
    """`train_sp/text` for `dev/text`."""
    above = glob.escape("/".join(steps[:place]))
    beside = map(os.path.basename, view.current().glob(f"{above}/*[Tt][Rr][Aa][Ii][Nn]*"))
    names = (name for name in beside if _TRAINING.search(name) and not _HELD_OUT.search(name))
    return ["/".join([*steps[:place], name, *steps[place + 1 :]]) for name in sorted(names)]

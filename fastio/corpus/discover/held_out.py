"""Gives a held-out list the speaker and language numbers of the training list beside it."""

import glob
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastio.corpus.discover.files import list_folder
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError, FastioError, FastioWarning, SettingError, StorageError
from fastio.storage import view
from fastio.storage.paths import exists, is_dir, is_file, path_of
from fastio.storage.remote import is_url

# A word may start at a capital, as in `myValSet`.
_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{})(?=(?i:set|list|data)?(?![a-z]))"
_HELD_OUT = re.compile(
    _WORD.format(
        "validation|validate|valid|val|dev|testing|test|tst|evaluation|eval|h[eo]ld[-_]?out"
    )
)
_TRAINING = re.compile(_WORD.format("training|train"))
_SHARD = re.compile(r"\.(tar|tgz|tar\.gz|parquet)$", re.I)
_FOLDERS_TRIED = 2


def numbered_like_training(
    table: Table,
    source: Any,
    subset: tuple[str, ...],
    read: Callable[[Any, tuple[str, ...]], Table],
) -> Table:
    """`read` opens a source and subset with this one's other options."""
    given = source if type(source) in (list, tuple) else [source]
    names = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
    columns = {"speakers": table.speakers, "languages": table.languages}
    columns = {kind: labels for kind, labels in columns.items() if labels and _is_open(labels)}
    found = [_training_lists(name) for name in names if columns]
    training = None
    if found and all(found):
        training = _read(found, names[0], lambda path: read(path, subset))
    elif found and subset and all(map(_HELD_OUT.search, subset)):
        with warnings.catch_warnings(), suppress(SettingError):  # It may have no such subset.
            warnings.simplefilter("ignore", FastioWarning)
            training = read(source, ("train",))
    if training is None:
        return table
    changes: dict[str, Any] = {
        kind: labels.following(theirs.numbering)
        for kind, labels in columns.items()
        if labels and (theirs := getattr(training, kind))
    }
    return replace(table, **changes)


def _is_open(labels: Labels) -> bool:
    return not labels.chosen and not labels.are_own_numbers


def _training_lists(name: str) -> dict[str, bool]:
    """What may be the training data, each with whether its name leaves no doubt."""
    # Reading a training set's shards can take hours, and a signature is for one URL.
    if _SHARD.search(name) or (is_url(name) and "?" in name):
        return {}
    name = name if is_url(name) else os.path.abspath(os.path.expanduser(name))
    steps = name.rstrip("/").split("/")
    first = 3 if is_url(name) else 1  # Never another host or bucket.
    for place in reversed(range(first, len(steps))[-1 - _FOLDERS_TRIED :]):
        if _TRAINING.search(steps[place]):
            return {}
        if not _HELD_OUT.search(steps[place]):
            continue
        for word in ("train", "training", "Train", "TRAIN"):
            rest = [_HELD_OUT.sub(word, step) for step in steps[place:]]
            twins = ["/".join([*steps[:place], *rest])]
            # In `test/test.csv` and `train/train.csv`, the folder differs too.
            twins += ["/".join([*steps[: place - 1], _HELD_OUT.sub(word, steps[place - 1]), *rest])]
            if twin := next(filter(exists, reversed(twins)), None):
                return {} if _holds_shards(twin) else {twin: True}
        if place == len(steps) - 1 and is_file(name):
            with suppress(CorpusError):  # A bucket may allow reading but not listing.
                return dict.fromkeys(_lists_beside(name), False)
        if twins := _folders_beside(steps, place):
            return dict.fromkeys(twins, False)
    return {}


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
    """`train_sp/text` for `dev/text`, if no other folder may be meant."""
    above = "/".join(steps[:place])
    if is_url(above):  # A bucket's listing may be long, or not allowed.
        return []
    above = glob.escape(above)
    beside = map(os.path.basename, view.current().glob(f"{above}/*[Tt][Rr][Aa][Ii][Nn]*"))
    names = (name for name in beside if _TRAINING.search(name) and not _HELD_OUT.search(name))
    paths = ("/".join([*steps[:place], name, *steps[place + 1 :]]) for name in names)
    is_alike = is_dir if is_dir("/".join(steps)) else is_file
    found = [path for path in paths if is_alike(path)]
    return found if len(found) == 1 and not _holds_shards(found[0]) else []


def _holds_shards(path: str) -> bool:
    return is_dir(path) and any(map(_SHARD.search, list_folder(path_of(path))[0]))


def _read(found: list[dict[str, bool]], name: str, read: Callable[[Any], Table]) -> Table | None:
    tables = []
    for path, is_certain in {path: sure for each in found for path, sure in each.items()}.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FastioWarning)  # They are not about this list.
                tables.append(read(path))
        except StorageError:
            raise
        except FastioError as error:
            if is_certain:
                raise CorpusError(
                    f"{name} takes its speaker and language numbers from {path}, which does not "
                    "open. Mend that, or pass speaker_map= and language_map= of the training "
                    "corpus. The cause:",
                    *str(error).split("\n"),
                ) from None
    return sum(tables[1:], tables[0]) if tables else None

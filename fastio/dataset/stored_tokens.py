"""The tokens of an indexed corpus, in a file beside its index that is made once."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastio._util.atomic import locked
from fastio._util.progress import progress_bar
from fastio.corpus import Corpus
from fastio.corpus.store.columns import MappedArray, MappedStrings, Selection
from fastio.corpus.store.file import VERSION, DamagedIndexError, IndexFile, writing
from fastio.corpus.store.tables import whole_table
from fastio.corpus.table.table import Table
from fastio.dataset.tokens import Tokens, refuse_without_transcripts
from fastio.errors import TextError
from fastio.storage import user_cache
from fastio.storage.memo import Memo
from fastio.text.fingerprint import fingerprint_of
from fastio.text.identity import identity_of
from fastio.text.table import tokenize_corpus

OnError = Literal["raise", "skip"]

_STEP_ROWS = 1 << 19
_SAMPLED_ROWS = 32


def stored_tokens(corpus: Corpus, tokenizer: Any, on_error: OnError) -> Tokens | None:
    """None if the corpus has no index, or if its tokens cannot be kept."""
    if not isinstance(texts := corpus.table.texts, MappedStrings):
        return None
    index, selection = texts.content.file, texts.selection
    table = whole_table(corpus.table)
    if (fingerprint := fingerprint_of(tokenizer, *_sample(index, table))) is None:
        return None
    name = f"{index.path.name}.tokens-{index.digest[:16]}-{fingerprint}"
    places = [index.path.with_name(name), user_cache.cache_path(f"index-v{VERSION}", name)]
    if not (file := _first_whole(places)):
        path = places[not os.access(index.path.parent, os.W_OK)]
        with locked(path), suppress(OSError):
            if not _first_whole(places):
                _write(path, table, tokenizer, selection if on_error == "raise" else None)
                _remove_those_of_earlier_indexes(index)
        if not (file := _first_whole(places)):
            return None
    errors = _selected({int(row): why for row, why in file.contents["errors"].items()}, selection)
    if errors and on_error == "raise":
        raise TextError(errors[min(errors)])
    ids, bounds = file.contents["ids"], file.contents["bounds"]
    firsts = bounds | {"count": len(table)}
    flat: Any = MappedArray(file, ids, Selection())
    starts: Any = MappedArray(file, firsts, selection)
    stops: Any = MappedArray(file, firsts | {"start": bounds["start"] + 8}, selection)
    return Tokens(flat, starts, stops, file.contents["pad_id"], errors, identity_of(tokenizer))


def _sample(index: IndexFile, table: Table) -> tuple[list[str], list[str]]:
    """Remembered, since each row costs the checks of three pages, and a mix has many indexes."""
    memo = Memo.of("fingerprints-v1", f"{index.digest} {_SAMPLED_ROWS} texts")
    if stored := memo.read():
        texts, tags = json.loads(stored[1])
        return texts, tags
    sample = _texts_and_tags(table, np.linspace(0, len(table) - 1, _SAMPLED_ROWS).astype(np.int64))
    memo.write(json.dumps(sample).encode())
    return sample


def _first_whole(paths: list[Path]) -> IndexFile | None:
    for path in paths:
        with suppress(OSError, DamagedIndexError):
            return IndexFile(path, is_disposable=True)
    return None


def _write(path: Path, table: Table, tokenizer: Any, strict: Selection | None) -> None:
    """Each step is kept as it ends, so that an interrupted start loses little.

    A bad row among the `strict` ones is an error at once.
    """
    refuse_without_transcripts(any(table.texts))
    steps, errors = [], dict[int, str]()
    with progress_bar("Tokenizing the index", len(table)) as advance:
        for start in range(0, len(table), _STEP_ROWS):
            rows = np.arange(start, min(start + _STEP_ROWS, len(table)))
            step_path = path.with_name(f"{path.name}.{start}")
            steps.append(_first_whole([step_path]) or _step(step_path, table, rows, tokenizer))
            causes = {int(row): why for row, why in steps[-1].contents["errors"].items()}
            if strict and (fatal := _selected(causes, strict)):
                raise TextError(fatal[min(fatal)])
            errors |= causes
            advance(len(rows))

    def pieces(name: str) -> Iterator[Any]:
        return (MappedArray(step, step.contents[name], Selection())[:] for step in steps)

    def bounds() -> Iterator[Any]:
        yield (ends := np.zeros(1, np.int64))
        for counts in pieces("counts"):
            yield (ends := ends[-1] + np.cumsum(counts))

    kind = np.result_type(*(step.contents["ids"]["dtype"] for step in steps))
    with writing(path) as writer:
        writer.contents = {
            "ids": writer.add(pieces("ids"), kind),
            "bounds": writer.add(bounds(), np.int64),
            "pad_id": steps[0].contents["pad_id"],
            "errors": errors,
        }
    for step in steps:
        step.path.unlink()


def _step(path: Path, table: Table, rows: Any, tokenizer: Any) -> IndexFile:
    def name_row(position: int) -> str:
        row = [rows.item(position)]
        [id_] = table.pick_ids(row, table.paths.pick(row), table.pick("offset", row))
        return f"{table.path(row[0])} (id {id_})"

    texts, tags = _texts_and_tags(table, rows)
    found = tokenize_corpus(tokenizer, texts, languages=tags, name_row=name_row, on_error="skip")
    with writing(path) as writer:
        writer.contents = {
            "ids": writer.add([found.ids], found.ids.dtype),
            "counts": writer.add([found.lengths], np.int64),
            "pad_id": found.pad_id,
            "errors": {rows.item(position): why for position, why in found.errors.items()},
        }
    return IndexFile(path, is_disposable=True)


def _texts_and_tags(table: Table, rows: Any) -> tuple[list[str], list[str]]:
    tags = table.languages.take(rows).all_names() if table.languages else [""] * len(rows)
    return list(table.texts.take(rows)), tags


def _selected(causes: dict[int, str], selection: Selection) -> dict[int, str]:
    """By the rows of the selection, and not those of the index."""
    if (rows := selection.rows) is None or not causes:
        return causes
    failed = np.flatnonzero(np.isin(rows, list(causes))).tolist()
    return {row: causes[rows.item(row)] for row in failed}


def _remove_those_of_earlier_indexes(index: IndexFile) -> None:
    for path in index.path.parent.glob(f"{index.path.name}.tokens-*"):
        if index.digest[:16] not in path.name:
            path.unlink(missing_ok=True)

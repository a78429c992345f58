"""A corpus's table as named arrays and JSON, and back: the rows of a precomputed folder."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.extras import Extra
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Root, Table
from fastio.corpus.table.utterance import STORED_PARTS
from fastio.storage.remote import shown

if TYPE_CHECKING:
    from fastio.corpus.corpus import Corpus

Arrays = dict[str, NDArray[Any]]


def pack_corpus(corpus: "Corpus") -> tuple[dict[str, Any], Arrays]:
    if corpus.table.parts is not None:
        corpus = corpus.with_column(STORED_PARTS, [list(map(list, row.parts)) for row in corpus])
    table = corpus.table
    arrays: Arrays = {"durations": table.column("duration").astype("<f8")}
    _pack_strings(arrays, "ids", Strings.of(corpus.ids))
    _pack_strings(arrays, "paths", Strings.of(map(shown, table.whole_paths())))
    _pack_strings(arrays, "texts", table.texts)
    if "lacks_text" in table.numbers:
        arrays["lacks_text"] = table.column("lacks_text")
    described: dict[str, Any] = {"extras": list(table.extras)}
    for name, labels in (("speakers", table.speakers), ("languages", table.languages)):
        described[name] = None
        if labels:
            arrays[name] = labels.positions.astype("<i4")
            described[name] = {
                "names": list(labels.names),
                "numbers": dict(labels.numbering),
                "chosen": labels.chosen,
            }
    for number, extra in enumerate(table.extras.values()):
        _pack_strings(arrays, f"extra{number}", extra.cells)
        arrays[f"extra{number}_kinds"] = extra.kinds
    return described, arrays


def unpack_table(described: Mapping[str, Any], arrays: Arrays, root: Root) -> Table:
    """Each row's `start_byte` is its number, for the root's fetcher."""
    paths = _strings(arrays, "paths")
    speakers, languages = (
        described[name]
        and Labels(
            described[name]["names"],
            arrays[name],
            described[name]["numbers"],
            described[name]["chosen"],
        )
        for name in ("speakers", "languages")
    )
    numbers = {"start_byte": np.arange(len(paths)), "duration": arrays["durations"]}
    if "lacks_text" in arrays:
        numbers["lacks_text"] = arrays["lacks_text"]
    return Table(
        paths=paths,
        texts=_strings(arrays, "texts"),
        ids=_strings(arrays, "ids"),
        numbers=numbers,
        roots=(root,),
        speakers=speakers,
        languages=languages,
        extras={
            name: Extra(_strings(arrays, f"extra{number}"), arrays[f"extra{number}_kinds"])
            for number, name in enumerate(described["extras"])
        },
    )


def _pack_strings(arrays: Arrays, name: str, strings: Strings) -> None:
    arrays[name] = np.frombuffer(strings.data, np.uint8)
    arrays[f"{name}_bounds"] = strings.bounds.astype("<i8")


def _strings(arrays: Arrays, name: str) -> Strings:
    return Strings(arrays[name].tobytes(), arrays[f"{name}_bounds"])

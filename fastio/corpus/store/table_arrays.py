"""A corpus's table as named arrays and JSON, and back: the rows of a precomputed folder."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus.table.extras import Extra
from fastio.corpus.table.labels import Labels
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import Root, Table
from fastio.corpus.table.tracks import GrowingTracks, Track, Tracks, TrackSet
from fastio.corpus.table.utterance import STORED_PARTS
from fastio.storage.remote import shown

if TYPE_CHECKING:
    from fastio.corpus.corpus import Corpus

Arrays = dict[str, NDArray[Any]]

_TRACK_ARRAYS = ("recordings", "bounds", "longest", "starts", "ends", "codes", "is_attached")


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
    if table.tracks.sets:
        described["tracks"] = _pack_tracks(arrays, table)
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
    numbers |= {name: arrays[name] for name in ("lacks_text", "is_cut") if name in arrays}
    table = Table(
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
    if "tracks" not in described:
        return table
    return table.with_tracks(_tracks(described["tracks"], arrays), np.arange(len(table)))


def _pack_tracks(arrays: Arrays, table: Table) -> dict[str, Any]:
    """A stored row has no offset, so it becomes a recording with the intervals that it sees."""
    growing, rows = GrowingTracks(), range(len(table))
    for name in table.tracks.names:
        growing.expect(name, table.tracks.labels(name))
    for row in rows:
        found = ((name, table.pick_intervals(name, [row])[0]) for name in table.tracks.names)
        growing.add({name: intervals for name, intervals in found if intervals is not None})
    [stored] = growing.finish(table.tracks.recording_names(table.column("recording"))).sets
    arrays["is_cut"] = np.ascontiguousarray(table.column("is_cut"))
    _pack_strings(arrays, "recording_names", stored.names)
    for number, track in enumerate(stored.tracks.values()):
        arrays |= {f"track{number}_{name}": getattr(track, name) for name in _TRACK_ARRAYS}
        _pack_strings(arrays, f"track{number}_labels", track.labels)
    return {"names": list(stored.tracks), "digest": stored.digest}


def _tracks(described: Mapping[str, Any], arrays: Arrays) -> Tracks:
    tracks = {
        name: Track(
            **{field: arrays[f"track{number}_{field}"] for field in _TRACK_ARRAYS},
            labels=_strings(arrays, f"track{number}_labels"),
        )
        for number, name in enumerate(described["names"])
    }
    names = _strings(arrays, "recording_names")
    return Tracks((TrackSet(names, np.full(len(names), np.nan), tracks, described["digest"]),))


def _pack_strings(arrays: Arrays, name: str, strings: Strings) -> None:
    arrays[name] = np.frombuffer(strings.data, np.uint8)
    arrays[f"{name}_bounds"] = strings.bounds.astype("<i8")


def _strings(arrays: Arrays, name: str) -> Strings:
    return Strings(arrays[name].tobytes(), arrays[f"{name}_bounds"])

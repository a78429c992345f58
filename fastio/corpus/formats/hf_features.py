"""The features that `datasets` notes in an Arrow schema, also that of its Parquet files."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from fastio.corpus.interpret import roles
from fastio.corpus.interpret.cells import bad_cell
from fastio.corpus.parse.chunks import Chunk, Options, as_list
from fastio.corpus.table import arrow as pa


def apply_features(chunk: Chunk, schema: pa.Schema, options: Options) -> None:
    """Takes the names of classes, and the rate to decode at, from what `datasets` has noted."""
    try:
        features = dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return
    if "clips" in (chunk.roles or {}):
        chunk.sample_rate = next(_rates([features.get(name) for name in chunk.columns]), None)
    for role, column in roles.assign(chunk.columns, chunk.roles, options.columns).items():
        feature = features.get(column)
        if not isinstance(feature, dict):
            continue
        if role == "path" and feature.get("_type") == "Audio":
            chunk.sample_rate = feature.get("sampling_rate")
        elif role in ("text", "speaker", "language") and feature.get("_type") == "ClassLabel":
            names = dict(enumerate(feature["names"])) | {-1: None, None: None}
            numbers = as_list(chunk.columns[column])
            if wrong := [row for row, number in enumerate(numbers) if number not in names]:
                raise bad_cell(chunk, column, wrong[0], "which is not the number of a class")
            chunk.columns[column] = [names[number] for number in numbers]
            if role != "text":
                chunk.numberings[role] = {name: n for n, name in enumerate(feature["names"])}


def _rates(feature: Any) -> Iterator[int]:
    """Those that the `Audio` features inside a list or a message ask for."""
    if isinstance(feature, dict) and feature.get("_type") == "Audio":
        yield from filter(None, [feature.get("sampling_rate")])
    elif isinstance(feature, dict | list):
        for inner in feature.values() if isinstance(feature, dict) else feature:
            yield from _rates(inner)

"""The file that makes a cache a corpus: its rows, their keys and tokens, and its outputs."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.cache import layout
from fastio.cache.layout import Settings
from fastio.errors import CacheError

Arrays = dict[str, NDArray[Any]]

SKIPPED: Settings = {"kind": "skipped"}
"""The store of the causes for which rows could not be computed."""


def write_arrays(path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
    described = layout.encode_settings({**header, "arrays": list(arrays)})
    with (
        layout.committing(path) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for name, values in {"header": np.frombuffer(described, np.uint8), **arrays}.items():
            # Undated, so that equal catalogues are equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)


def read_arrays(path: Path) -> tuple[dict[str, Any], Arrays]:
    def read(name: str) -> NDArray[Any]:
        # All of it first, so that its checksum is known to hold before anything is parsed.
        data = io.BytesIO(archive.read(f"{name}.npy"))
        return np.lib.format.read_array(data, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        header = json.loads(read("header").tobytes())
        return header, {name: read(name) for name in header["arrays"]}


def write_catalogue(folder: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
    write_arrays(folder / layout.CATALOGUE, header, arrays)


def read_catalogue(folder: Path) -> tuple[dict[str, Any], Arrays]:
    layout.require_cache(folder)
    path = folder / layout.CATALOGUE
    try:
        return read_arrays(path)
    except FileNotFoundError:
        raise CacheError(
            f"{folder} is a cache, but no `fastio precompute` has finished there. Run it, or "
            "open the corpus with SpeechDataset(SOURCE, cache=FOLDER)"
        ) from None
    except Exception as error:  # zipfile has a different one for each damaged field.
        raise CacheError(
            f"cannot read {path} ({type(error).__name__}: {error}); `fastio precompute` writes "
            "it again without computing any row"
        ) from None

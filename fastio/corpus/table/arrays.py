"""Loads the `.npy` file that a cell of an extra column names."""

import io
import math
import os
import re
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from fastio.corpus.table.table import Root
from fastio.errors import CorpusError
from fastio.limits import Limits
from fastio.storage.shards import Shard
from fastio.storage.sources import Deferred, fetch_one
from fastio.storage.versions import version_of

_IN_SHARD = re.compile(r"(.+)#(\d+)(?:\+(\d+))?:.*\.npy")


def name_in_shard(shard: str, start_byte: int, size_bytes: int, member: str) -> str:
    """How a cell names an array that is a member of a tar file."""
    return f"{shard}#{start_byte}+{size_bytes}:{member}"


def _located(written: str, root: Root) -> tuple[str, re.Match[str] | None]:
    """A relative path starts from the manifest's folder, else from where the audio's paths do."""
    name = os.path.expanduser(written.replace("\\", "/"))
    in_shard = _IN_SHARD.fullmatch(name)
    name = in_shard[1] if in_shard else name
    candidates = [os.path.join(folder, name) for folder in (root.folder, root.prefix)]
    return next(filter(os.path.exists, candidates), candidates[0]), in_shard


def array_version(written: str, root: Root) -> str | None:
    """That of the file or shard that holds the array."""
    path, in_shard = _located(written, root)
    shard = root.fetcher
    return shard.version if in_shard and isinstance(shard, Shard) else version_of(path)


def load_array(written: str, root: Root, limits: Limits) -> NDArray[Any]:
    path, in_shard = _located(written, root)
    start, data = int(in_shard[2]) if in_shard else 0, None
    try:
        if in_shard and isinstance(shard := root.fetcher, Shard):
            member = fetch_one(Deferred(shard.location, start, int(in_shard[3]), None, shard))
            path, start, data = member.path, member.start_byte, member.data
        with open(path, "rb") if data is None else io.BytesIO(data) as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(start)
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = (
                npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            )
            shape, _, dtype = read_header(file)
            # NumPy allocates what the header claims before it reads anything.
            size = math.prod(shape) * dtype.itemsize
            if size > end - file.tell():
                raise ValueError(f"it is too short for its shape {shape}")
            if size > limits.max_array_bytes:
                raise CorpusError(
                    f"{path} holds {size} bytes for one row, more than {limits.max_array_bytes}; "
                    "if that is intended, pass limits=Limits(max_array_bytes=...)"
                )
            file.seek(start)
            return npy.read_array(file, allow_pickle=False)
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise CorpusError(f"{path} is not a readable .npy array: {error}") from None

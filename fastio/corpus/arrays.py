"""Loads the `.npy` file that a cell of an extra column names."""

import math
import os
import re
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from fastio.corpus.table import Root
from fastio.errors import CorpusError
from fastio.limits import DEFAULT_LIMITS, Limits

_IN_SHARD = re.compile(r"(.+)#(\d+):.*\.npy")


def name_in_shard(shard: str, start_byte: int, member: str) -> str:
    """How a cell names an array that is a member of a tar file."""
    return f"{shard}#{start_byte}:{member}"


def load_array(written: str, root: Root, limits: Limits = DEFAULT_LIMITS) -> NDArray[Any]:
    """A relative path starts from the manifest's folder, else from where the audio's paths do."""
    name = os.path.expanduser(written.replace("\\", "/"))
    in_shard = _IN_SHARD.fullmatch(name)
    name, start = (in_shard[1], int(in_shard[2])) if in_shard else (name, 0)
    candidates = [os.path.join(folder, name) for folder in (root.folder, root.prefix)]
    path = next(filter(os.path.exists, candidates), candidates[0])
    try:
        with open(path, "rb") as file:
            file.seek(start)
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = (
                npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            )
            shape, _, dtype = read_header(file)
            # NumPy allocates what the header claims before it reads anything.
            size = math.prod(shape) * dtype.itemsize
            if size > os.fstat(file.fileno()).st_size - file.tell():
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

"""Reads the payload of an item without torch. FORMAT.md specifies it."""

import json
import struct
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

TREE_SIZE = struct.Struct("<Q")


def split_item(payload: bytearray) -> tuple[Any, memoryview]:
    """Its tree of nodes, and the bytes of its arrays."""
    end = TREE_SIZE.size + TREE_SIZE.unpack_from(payload)[0]
    return json.loads(payload[TREE_SIZE.size : end]), memoryview(payload)[end:]


def array_of_item(payload: bytearray, key: str) -> NDArray[Any]:
    """The tensor under this key. NumPy has no bfloat16, so that becomes float32, exactly."""
    end = TREE_SIZE.size + TREE_SIZE.unpack_from(payload)[0]
    dtype, shape, start = _tensors(bytes(payload[TREE_SIZE.size : end]))[key]
    if dtype != "bfloat16":
        return np.ndarray(shape, dtype, payload, end + start)
    bits = np.ndarray(shape, "<u2", payload, end + start).astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


@lru_cache(maxsize=4096)  # Rows of one length have the same tree.
def _tensors(tree: bytes) -> dict[str, list[Any]]:
    return {key: node[1:4] for key, node in json.loads(tree)[1] if isinstance(node, list)}

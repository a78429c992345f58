"""Reads the payload of an item without torch. docs/cache-format.md specifies it."""

import json
import math
import struct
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
    tree, arrays = split_item(payload)
    _, dtype, shape, start = dict(tree[1])[key][:4]
    if dtype != "bfloat16":
        return np.frombuffer(arrays, dtype, math.prod(shape), start).reshape(shape)
    bits = np.frombuffer(arrays, "<u2", math.prod(shape), start).astype(np.uint32)
    return (bits << 16).view(np.float32).reshape(shape)

"""A dataset's item to bytes and back, without pickle. cache/FORMAT.md specifies them."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fastio import _core
from fastio.cache.items import TREE_SIZE, split_item
from fastio.dataset.items import MARK, Item
from fastio.errors import SettingError
from fastio.pipeline import Batch, BatchFacts, Padding

_ALIGNMENT = 16
_PLAIN = (type(None), bool, int, float, str)


def encode_item(item: Any, *, with_marks: bool = False) -> bytes:
    """`with_marks` keeps what tensors know of their padding. Keys are digests of bytes without."""
    arrays = bytearray()
    tree = json.dumps(_encode(item, arrays, with_marks), separators=(",", ":")).encode()
    tree += b" " * (-(TREE_SIZE.size + len(tree)) % _ALIGNMENT)
    return b"".join([TREE_SIZE.pack(len(tree)), tree, arrays])


def decode_item(payload: bytearray) -> Any:
    """Its arrays are views of `payload`."""
    return _decode(*split_item(payload))


def decode_batch(payloads: Sequence[bytearray]) -> Batch | None:
    """What collating the items would give, if they hold only integers and like tensors."""
    ends = [TREE_SIZE.size + TREE_SIZE.unpack_from(payload)[0] for payload in payloads]
    headers = (payload[TREE_SIZE.size : end] for payload, end in zip(payloads, ends, strict=True))
    trees = json.loads(b"[%b]" % b",".join(headers))
    if any(tree[0] != "item" or tree[2] != trees[0][2] for tree in trees):
        return None
    rows = [dict(tree[1]) for tree in trees]
    if any(row.keys() != rows[0].keys() for row in rows):
        return None
    paddings = {key: Padding(*each) for key, each in trees[0][2].items()}
    values: dict[str, Any] = {}
    for key, first in rows[0].items():
        nodes, stacked = [row[key] for row in rows], None
        if all(type(node) is int for node in nodes):
            stacked = np.array(nodes, np.int64)
        elif all(type(node) is list and node[:2] == ["tensor", first[1]] for node in nodes):
            if first[1] == "bfloat16" or (
                key not in paddings and any(n[2] != first[2] for n in nodes)
            ):
                return None
            arrays = [
                np.ndarray(shape, dtype, payload, end + start)
                for (_, dtype, shape, start), payload, end in zip(
                    nodes, payloads, ends, strict=True
                )
            ]
            stacked = _core.stack_arrays(arrays, *paddings.get(key, Padding()))
        if stacked is None:
            return None
        values[key] = torch.from_numpy(stacked)
    extents = {key: [tree[3][key] for tree in trees] for key in paddings}
    return Batch(values, paddings, extents, [], {}, BatchFacts(len(payloads)))


def _encode(value: Any, arrays: bytearray, with_marks: bool) -> Any:
    def place(data: bytes) -> int:
        arrays.extend(bytes(-len(arrays) % _ALIGNMENT))
        arrays.extend(data)
        return len(arrays) - len(data)

    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().reshape(-1))
        data = flat.view(torch.uint8).numpy().tobytes() if value.numel() else b""
        node = ["tensor", str(value.dtype).removeprefix("torch."), list(value.shape), place(data)]
        return [*node, getattr(value, MARK)] if with_marks and hasattr(value, MARK) else node
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        array = np.asarray(value, value.dtype.newbyteorder("<"))
        form = "array" if isinstance(value, np.ndarray) else "scalar"
        return [form, array.dtype.name, list(array.shape), place(array.tobytes())]
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, bytes):
        return ["bytes", "uint8", [len(value)], place(value)]
    if isinstance(value, list | tuple):
        form = "list" if isinstance(value, list) else "tuple"
        return [
            form,
            [each if type(each) is int else _encode(each, arrays, with_marks) for each in value],
        ]
    if isinstance(value, Mapping):
        pairs = [
            [_encode(key, arrays, False), _encode(each, arrays, with_marks)]
            for key, each in value.items()
        ]
        if isinstance(value, Item):
            return ["item", pairs, dict(value.paddings), dict(value.extents)]
        return ["dict", pairs]
    raise SettingError(
        f"a {type(value).__name__} cannot be cached; items may hold tensors, numeric arrays, "
        "numbers, strings, bytes and None, in dicts, lists and tuples"
    )


def _decode(node: Any, arrays: memoryview) -> Any:
    if not isinstance(node, list):
        return node
    form, content, *details = node
    if form in ("list", "tuple"):
        values = [_decode(each, arrays) if type(each) is list else each for each in content]
        return values if form == "list" else tuple(values)
    if form in ("dict", "item"):
        mapping = {_decode(key, arrays): _decode(each, arrays) for key, each in content}
        if form == "dict":
            return mapping
        item = Item(mapping)
        item.set_paddings({key: Padding(*each) for key, each in details[0].items()}, details[1])
        return item
    shape, start, *marks = details
    count = math.prod(shape)
    if form == "tensor":
        dtype = getattr(torch, content)
        if count:
            tensor = torch.frombuffer(arrays, dtype=dtype, count=count, offset=start).view(shape)
        else:
            tensor = torch.empty(shape, dtype=dtype)
        for mark in marks:
            setattr(tensor, MARK, mark)
        return tensor
    array = np.frombuffer(arrays, content, count, start).reshape(shape)
    return array if form == "array" else array.tobytes() if form == "bytes" else array[()]

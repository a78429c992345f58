"""Reads the mean and standard deviation of each bin from a recipe's CMVN file."""

import json
import os
import re
import struct
from pathlib import Path

import numpy as np

from fastio.errors import SettingError
from fastio.features.tables import Table

_MAX_BYTES = 16 << 20
_VARIANCE_FLOOR = 1e-20  # Kaldi's and WeNet's.
_BINARY_MATRIX = re.compile(rb"(?:\S+ )?\0B([DF])M \x04(....)\x04(....)", re.DOTALL)


def read_cmvn(path: str | os.PathLike[str]) -> tuple[list[float], list[float]]:
    try:
        with open(Path(path).expanduser(), "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from error
    try:
        if len(content) > _MAX_BYTES:
            raise ValueError("it is too large")
        with np.errstate(divide="ignore", invalid="ignore"):  # Validation refuses what they give.
            mean, std = _statistics(content)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise SettingError(
            f"{path} is not FunASR's am.mvn, one matrix of Kaldi's compute-cmvn-stats or WeNet's "
            f"global_cmvn ({error})"
        ) from None
    return mean.tolist(), std.tolist()


def _statistics(content: bytes) -> tuple[Table, Table]:
    if found := _BINARY_MATRIX.match(content):
        shape = struct.unpack("<II", found[2] + found[3])
        values = np.frombuffer(content, "<f8" if found[1] == b"D" else "<f4", offset=found.end())
        return _of_kaldi(values.reshape(shape).astype(np.float64))
    text = content.decode(json.detect_encoding(content))
    if text.lstrip().startswith("{"):
        sums = json.loads(text)
        return _of_sums(np.array([sums["mean_stat"], sums["var_stat"]], float), sums["frame_num"])
    if "<AddShift>" in text:
        shift, scale = (_bracketed(text.partition(tag)[2]) for tag in ("<AddShift>", "<Rescale>"))
        return -shift, 1 / scale
    if text.count("[") != 1:
        raise ValueError(f"it has {text.count('[')} matrices")
    return _of_kaldi(_bracketed(text).reshape(2, -1))


def _bracketed(text: str) -> Table:
    return np.array(text[text.index("[") + 1 : text.index("]")].split(), np.float64)


def _of_kaldi(matrix: Table) -> tuple[Table, Table]:
    """Its last column holds the count, above a zero."""
    if len(matrix) != 2 or matrix[1, -1]:
        raise ValueError("its matrix is not of sums, squares and a count")
    return _of_sums(matrix[:, :-1], matrix[0, -1])


def _of_sums(sums: Table, count: float) -> tuple[Table, Table]:
    mean, squares = sums / count
    return mean, np.sqrt(np.maximum(squares - mean**2, _VARIANCE_FLOOR))

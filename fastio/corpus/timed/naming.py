"""What a table's recordings are called, and where their files lie."""

from collections import Counter

import numpy as np

from fastio.corpus.discover.files import stem
from fastio.corpus.table.strings import Indices, Strings
from fastio.corpus.table.table import Table
from fastio.corpus.timed.gathering import gathered
from fastio.storage import remote

_STEP_ROWS = 1 << 16
_FEWEST_FOR_ARROW = 1 << 14


def recording_names(table: Table, rows: Indices) -> list[str]:
    """A whole clip's id; for a span of a file, that file's name and channel."""
    some = rows.tolist()
    files, offsets = table.paths.pick(some), table.pick("offset", some)
    names = table.pick_ids(some, files, offsets)
    sizes, channels = table.pick("size_bytes", some), table.pick("channel", some)
    for place, (file, offset) in enumerate(zip(files, offsets, strict=True)):
        if offset >= 0 and sizes[place] < 0:
            names[place] = stem(file) + f"#ch{channels[place]}" * (channels[place] > 0)
    return names


def distinct(names: list[str]) -> list[str]:
    """The second `a` becomes `a~2`."""
    counts: Counter[str] = Counter()
    for place, name in enumerate(names):
        counts[name] += 1
        if counts[name] > 1:
            names[place] = f"{name}~{counts[name]}"
    return names


def clip_paths(table: Table, rows: Indices) -> list[str]:
    """A clip in a shard or a table is known by its id."""
    some = rows.tolist()
    files = table.paths.pick(some)
    ids = table.pick_ids(some, files, table.pick("offset", some))
    roots = [table.roots[root] for root in table.pick("root", some)]
    is_inside = [size >= 0 for size in table.pick("size_bytes", some)]
    return [
        f"{root.prefix}{file}/{name}.wav"
        if inside or not isinstance(root.fetcher, remote.RemoteFiles | None)
        else root.prefix + file
        for root, file, name, inside in zip(roots, files, ids, is_inside, strict=True)
    ]


def files_longer_than(table: Table, seconds: float) -> list[str]:
    """As far as the rows state it, each path once."""
    ends = np.nan_to_num(table.column("offset")) + np.nan_to_num(table.column("duration"))
    if not len(rows := np.flatnonzero(ends > seconds)):
        return []
    return list(gathered(table.paths, rows).encode_as_dictionary()[0])


def local_folders(table: Table) -> set[str]:
    """Those that hold the rows' audio files, without a Python string for each row."""
    folders = local_folders(table.parts.clips) if table.parts else set()
    is_local = np.array([root.fetcher is None for root in table.roots])
    if table.provenance.audio_is_missing or not is_local.any():
        return folders
    for first in range(0, len(table), _STEP_ROWS):
        stop = min(first + _STEP_ROWS, len(table))
        bounds = table.paths.bounds[first : stop + 1]
        files = Strings(table.paths.data[bounds[0] : bounds[-1]], bounds - bounds[0])
        if stop - first < _FEWEST_FOR_ARROW:
            written = [file[: file.rfind("/") + 1] for file in files]
            codes = np.arange(len(written), dtype=np.int32)
        else:
            written, codes = files.parts(
                files.bounds[:-1], files.last_of("/") + 1
            ).encode_as_dictionary()
        pairs = np.unique(table.column("root")[first:stop].astype(np.int64) * len(written) + codes)
        for root, code in (divmod(pair, len(written)) for pair in pairs.tolist()):
            if is_local[root]:
                folders.add((table.roots[root].prefix + written[code]).rstrip("/"))
    return folders

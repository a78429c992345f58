"""What only the whole table shows: ids that repeat, and audio that is nowhere."""

from dataclasses import replace

import numpy as np

from fastio.corpus.discover.locating import (
    spread,
)
from fastio.corpus.notices import warn
from fastio.corpus.parse.chunks import Options
from fastio.corpus.table.clip_lists import clip_counts
from fastio.corpus.table.ids import default_id, folders_needed, has_repeats, suffixes_needed
from fastio.corpus.table.strings import Strings
from fastio.corpus.table.table import ID_SUFFIXES, Table
from fastio.storage.paths import is_file


def with_distinct_ids(table: Table) -> Table:
    if table.clip_lists is not None:
        table = _naming_rows_without_clips(table)
    unnamed = np.ones(len(table), bool) if table.ids is None else np.diff(table.ids.bounds) == 0
    if not unnamed.any():
        return table
    offsets = table.column("offset")
    if not has_repeats(table.paths, offsets):
        return table
    # Files of several manifests may differ only in their prefixes, which default ids do not see.
    has_prefixes = len({root.prefix for root in table.roots} - {""}) > 1
    paths = Strings.of(table.whole_paths()) if has_prefixes else table.paths
    columns = {name: table.column(name) for name in ID_SUFFIXES}
    columns["duration"] = np.where(np.isnan(offsets), np.nan, columns["duration"])
    if (suffixes := suffixes_needed(paths, offsets, columns.values()) * unnamed).any():
        table = replace(table, numbers={**table.numbers, "id_suffixes": suffixes})
    if (folders := folders_needed(paths, offsets, unnamed)) is None:
        return table
    if not has_prefixes:
        return replace(table, numbers={**table.numbers, "id_folders": folders})
    stated = table.ids or Strings.blank(len(table))
    parts = zip(stated, paths, offsets.tolist(), folders.tolist(), strict=True)
    ids = (name or default_id(path, offset, count) for name, path, offset, count in parts)
    return replace(table, ids=Strings.of(ids))


def _naming_rows_without_clips(table: Table) -> Table:
    assert table.clip_lists is not None
    ids = table.ids or Strings.blank(len(table))
    is_nameless = (clip_counts(table.clip_lists) == 0) & (np.diff(ids.bounds) == 0)
    if not is_nameless.any():
        return table
    pairs = enumerate(zip(ids, is_nameless.tolist(), strict=True))
    return replace(table, ids=Strings.of(f"row-{n}" if new else id_ for n, (id_, new) in pairs))


def noting_missing_audio(table: Table, name: str, options: Options) -> Table:
    """The text alone is of use, so a manifest without its audio opens."""
    clips = table.clip_lists.clips if table.clip_lists else table
    if any(root.fetcher for root in clips.roots) or not len(clips):
        return table
    paths = list(map(clips.path, spread(range(len(clips)))))
    if any("://" in path or is_file(path) for path in paths):
        return table
    searched = f" or under {options.audio_root}" if options.audio_root else ""
    warn(
        f"{name}: the audio is not at paths such as {paths[0]!r}{searched}; pass "
        "Corpus(..., audio_root=FOLDER) with the folder that holds it"
    )
    return replace(table, provenance=replace(table.provenance, audio_is_missing=True))

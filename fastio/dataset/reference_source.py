"""Gives a dataset's source the source of its references."""

from collections.abc import Mapping
from dataclasses import replace

from fastio.audio.part import Part
from fastio.augment.trimming import trimmed
from fastio.cache.options import CacheArgument
from fastio.dataset.arguments import refuse_long_clips
from fastio.dataset.clip_source import ClipSource, open_sources
from fastio.dataset.groups import Groups, Numbers
from fastio.dataset.references import Reference, named_files, reference_outputs
from fastio.dataset.row_cache import RowCache


def with_references(
    source: ClipSource,
    reference: Reference,
    groups: Groups | None,
    cache: CacheArgument,
    read_ahead: int | None,
) -> ClipSource:
    """`cache` and `read_ahead` are the dataset's, for reference files of their own."""
    own, limits = source.outputs, source.limits
    outputs = reference_outputs(reference, own)
    rows: Groups | Numbers | None = groups
    if reference.column is None:
        references = replace(source, declared=outputs, tokens=outputs.tokens and source.tokens)
    else:
        files, rows = named_files(source.corpus, reference.column, limits)
        unreadable: Mapping[Part, str] = {}
        if trim := outputs.chain.trim:
            files, unreadable = trimmed(files, trim, outputs.rates[0], limits)
        sources, kept = open_sources(files, read_ahead, limits), RowCache.open(files, cache)
        references = ClipSource(files, outputs, sources, limits, kept, unreadable=unreadable)
    if not outputs.segment:
        refuse_long_clips(references.corpus, outputs.features, 1)
    declared = replace(own, reference=outputs)
    return replace(source, declared=declared, references=references, reference_rows=rows)

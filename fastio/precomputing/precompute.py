"""`precompute`."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastio.cache import layout
from fastio.cache.catalogue import write_catalogue
from fastio.cache.contents import REVISION
from fastio.cache.keys import CHANGED, Keys
from fastio.cache.options import Cache, StoreChoice, absolute_folder
from fastio.cache.outputs import OutputList
from fastio.corpus import Corpus
from fastio.corpus.store.table_arrays import pack_corpus
from fastio.corpus.table.extras import Kind
from fastio.dataset import SpeechDataset
from fastio.dataset.row_cache import RowCache
from fastio.errors import AudioError, CacheError, CorpusError, FastioError, SettingError
from fastio.features.native import front_end_of
from fastio.precomputing.filling import AudioWork, cache_of
from fastio.precomputing.listing import Listing
from fastio.precomputing.model_work import ModelWork, keeping_the_rest
from fastio.precomputing.replacing import refuse_other_corpus
from fastio.precomputing.request import CacheRequest
from fastio.precomputing.run import Run
from fastio.precomputing.stored_outputs import describe_outputs
from fastio.text import RowTokenizer, Tokenizer
from fastio.text.identity import identity_of

_FOR_TRAINING = (
    "a folder stores one array of tokens for each text; give a RowTokenizer, or a tokenizer that "
    "returns labels, to the SpeechDataset that opens it"
)


def precompute(
    source: Any,
    out: str | os.PathLike[str],
    *,
    fn: Callable[[Any], Any] | None = None,
    key: str | None = None,
    reads: Iterable[str] | None = None,
    time_axis: int | None = None,
    drop: Iterable[str] = (),
    batch_size: int = 16,
    store: StoreChoice = "auto",
    float16: bool = False,
    check_sources: bool = True,
    jobs: int | None = None,
    shard: tuple[int, int] | None = None,
    ray: str | None = None,
    on_error: Literal["raise", "skip"] = "skip",
    max_skipped_fraction: float = 0.5,
    replace: bool = False,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Writes a folder from which `SpeechDataset(out)` trains without the source.

    A second run computes only the rows that are new, changed or were not reached.

    Args:
        fn, key, reads, time_axis, drop, batch_size: As for `cached`, whose entries these are too.
            The function's outputs become columns of the folder's corpus, and keys of its batches.
        store, float16, check_sources: As for `Cache`.
        jobs: Computing threads; by default the usable cores, or one for each Ray task.
        shard: `(i, n)` computes only part `i` of `n`, counted from 0.
        ray: The address of a Ray cluster to compute on. Its nodes must share the source and `out`.
        on_error: With `"skip"`, bad rows are listed and left out of the result.
        replace: Lets this corpus take the place of another that `out` holds.
        progress: Whether to write the estimate and the progress to standard error.
        options: Those of `SpeechDataset`, such as `features`, `audio` and `tokenizer`.

    Returns:
        For this shard: the counts `rows`, `computed` and `reused`; `skipped`, a list of causes;
        `audio_seconds`, `size_bytes` and `seconds`. Where rows list clips, it counts the clips.

    Example:
        >>> precompute("cv/train.tsv", "cv-cache", features="nemo", tokenizer=Characters())
        >>> dataset = SpeechDataset("cv-cache")
    """
    start = time.monotonic()
    _check(source, out, jobs, shard, options)
    folder = absolute_folder(Cache(out).location)
    storing = Cache(folder, store=store, float16=float16, check_sources=check_sources)
    request = None
    if fn is not None or key is not None:
        request = CacheRequest.checked(
            folder, key, fn, reads=reads, time_axis=time_axis, drop=drop, batch_size=batch_size
        )
    elif drop or reads is not None or time_axis is not None:
        raise SettingError("drop, reads and time_axis are for fn, which was not given")
    dataset = SpeechDataset(
        source,
        cache=None if request else storing,
        on_error=on_error,
        max_skipped_fraction=max_skipped_fraction,
        **options,
    )
    describe_outputs(declared := dataset.clip_source.declared)  # It refuses what is never stored.
    if declared.tokens and declared.tokens.arrays:
        raise SettingError(_FOR_TRAINING)
    listing = None
    if declared.lists_clips:
        if request:
            raise SettingError(
                "precompute(fn=) stores arrays for rows of one clip, but these rows list their "
                "clips; precompute corpus.clips, which has a row for each"
            )
        listing = Listing(dataset, *_self_contained(dataset))
        dataset = listing.clips
    cache = RowCache.open(dataset.corpus, storing) if request else cache_of(dataset)
    assert cache is not None
    cache.stores.require_written()
    if not replace:
        refuse_other_corpus(folder, dataset, cache.keys)
    corpus, unusable = _self_contained(dataset)
    _refuse_too_many(unusable, len(dataset), max_skipped_fraction)
    index, count = shard or (0, 1)
    first, end = (len(dataset) * part // count for part in (index, index + 1))
    rows = np.setdiff1d(np.arange(first, end), list(unusable))
    run = Run(dataset, cache, rows, max_skipped_fraction, jobs, ray, progress)

    listed, axes, keys = None, dict[str, int](), cache.keys
    if request:
        usable = np.setdiff1d(np.arange(len(dataset)), list(unusable))
        model = ModelWork(dataset, cache, request, usable)
        run.begin(model)
        made, axes = model.output_names()
        dataset = keeping_the_rest(dataset, cache, made, request.dropped)
        if (float16 or store != "auto") and not dataset.clip_source.outputs.audio_keys:
            raise SettingError("store and float16 are for audio and features, but none are kept")
        run.complete(model)
        listed = model.listed(list(axes))
    outputs = dataset.clip_source.outputs
    header = {**describe_outputs(outputs), "revision": REVISION, "float16": bool(float16)}
    header |= {"extra": [*header["extra"], *axes.items()], "stores": []}
    if request and not outputs.audio_keys:
        seconds = dataset.corpus.durations  # No entry will tell them.
        numbers = {**corpus.table.numbers, "duration": seconds}
        corpus = corpus.with_table(dataclasses.replace(corpus.table, numbers=numbers))
    else:
        audio = AudioWork(dataset)
        unusable |= _stored_but_unfit(audio)
        _refuse_too_many(unusable, len(dataset), max_skipped_fraction)
        run.rows = np.setdiff1d(rows, list(unusable))
        run.complete(audio)
        header["stores"] = list(map(layout.store_name, audio.settings))
        keys = cache.settled_keys(audio.settings)
        seconds = audio.sample_counts() / dataset.sample_rate

    if not replace:  # Another run may have finished meanwhile.
        refuse_other_corpus(folder, dataset, keys)
    _write_corpus(folder, header, dataset, corpus, keys, unusable, listed, listing)
    skipped = run.skipped | {row: cause for row, cause in unusable.items() if first <= row < end}
    good = np.setdiff1d(run.rows, list(skipped))
    computed = int(np.isin(good, run.missing).sum())
    return {
        "rows": end - first,
        "computed": computed,
        "reused": len(good) - computed,
        "skipped": [skipped[row] for row in sorted(skipped)],
        "audio_seconds": math.fsum(seconds[good]),
        "size_bytes": run.size_bytes,
        "seconds": time.monotonic() - start,
    }


def _refuse_too_many(unusable: dict[int, str], row_count: int, max_fraction: float) -> None:
    if len(unusable) > max_fraction * row_count:
        raise FastioError(
            f"{len(unusable)} of {row_count} rows are bad, which is over "
            f"max_skipped_fraction={max_fraction:g}. The first: {unusable[min(unusable)]}"
        )
    if len(unusable) == row_count:
        raise CorpusError(f"no row can be used; the first: {unusable[0]}")


def _check(source: Any, out: Any, jobs: Any, shard: Any, options: dict[str, Any]) -> None:
    if isinstance(options.get("tokenizer"), RowTokenizer):
        raise SettingError(_FOR_TRAINING)
    if "cache" in options:
        raise SettingError("precompute takes its folder as out, not as cache")
    if jobs is not None and not (isinstance(jobs, Integral) and int(jobs) >= 1):
        raise SettingError(f"jobs must be 1 or more, got {jobs!r}")
    if shard is not None:
        is_pair = isinstance(shard, tuple | list) and len(shard) == 2
        if not (
            is_pair and all(isinstance(n, Integral) for n in shard) and 0 <= shard[0] < shard[1]
        ):
            raise SettingError(f"a shard is part I of N, with I from 0 to N - 1; got {shard!r}")
    if isinstance(source, str | os.PathLike) and isinstance(out, str | os.PathLike):
        same = absolute_folder(source).resolve() == absolute_folder(out).resolve()
        if same:
            raise SettingError(f"{out} is the source itself; give the cache a folder of its own")


def _self_contained(dataset: SpeechDataset) -> tuple[Corpus, dict[int, str]]:
    """The corpus with the `.npy` files of its extra outputs read in, and the rows that fail."""
    corpus = dataset.corpus
    source = dataset.clip_source
    unusable = dict(source.tokens.errors) if source.tokens else {}
    columns: dict[str, list[Any]] = {name: [] for name in source.declared.extras}
    for row in range(len(corpus) if columns else 0):
        try:
            values = source.read_extras(row)
        except CorpusError as error:
            if dataset.on_error == "raise":
                raise
            unusable[row], values = str(error), {}
        for name, column in columns.items():
            column.append(values.get(name))
    for name, extra in corpus.table.extras.items():  # Those of another precomputed folder.
        if name not in columns and (extra.kinds == Kind.STORED).any():
            columns[name] = corpus.extra_values(name, range(len(corpus)))
    for name, column in columns.items():
        corpus = corpus.with_column(name, column)
    return corpus, unusable


def _stored_but_unfit(audio: AudioWork) -> dict[int, str]:
    """Rows whose audio was stored for other outputs, and is too short or long for these."""
    dataset, lengths = audio.dataset, audio.sample_counts()
    outputs = dataset.clip_source.outputs
    causes = {}
    for front_end in map(front_end_of, outputs.front_ends_at(outputs.rates[0]).values()):
        for samples in np.unique(lengths[lengths >= 0]).tolist():
            try:
                front_end.frame_count(samples)
            except AudioError as error:
                causes[samples] = str(error)
    rows = np.flatnonzero(np.isin(lengths, list(causes))).tolist()
    unfit = {row: f"{dataset.corpus[row].path}: {causes[lengths[row]]}" for row in rows}
    if unfit and dataset.on_error == "raise":
        raise AudioError(unfit[rows[0]])
    return unfit


def _write_corpus(
    folder: Path,
    header: dict[str, Any],
    dataset: SpeechDataset,
    corpus: Corpus,
    keys: Keys,
    unusable: dict[int, str],
    listed: OutputList | None,
    listing: Listing | None,
) -> None:
    keep = np.ones(len(corpus), bool)
    keep[list(unusable)] = False
    rows, keep = listing.kept(keep) if listing else (keep, keep)
    described, arrays = pack_corpus(corpus if keep.all() else corpus.filter(keep))
    arrays["keys"] = keys[keep, :CHANGED]
    header = {**header, **described, "left_out": [unusable[row] for row in sorted(unusable)]}
    if listing:
        in_header, in_arrays = listing.written(rows, header["left_out"])
        header, arrays, dataset = header | in_header, arrays | in_arrays, listing.dataset
    if tokens := dataset.clip_source.tokens:
        arrays |= {"token_ids": tokens.ids, "token_spans": tokens.spans[rows]}
        header |= {"pad_id": tokens.pad_id, "tokenizer": identity_of(dataset.tokenizer)}
    if listed:
        in_header, in_arrays = listed.written(keep)
        header, arrays = header | in_header, arrays | in_arrays
    write_catalogue(folder, header, arrays)
    _save_tokenizer(folder / layout.TOKENIZER, tokens and dataset.tokenizer)


def _save_tokenizer(path: Path, tokenizer: Any) -> None:
    """The ids are of little use without their vocabulary, and misleading beside an old one."""
    if path.exists():
        with open(path, "rb") as file:
            if b'"fastio-tokenizer"' not in file.read(100):
                raise CacheError(f"{path} is not fastio's, so it is not overwritten; move it")
    if isinstance(tokenizer, Tokenizer):
        tokenizer.save(path)
    else:
        path.unlink(missing_ok=True)

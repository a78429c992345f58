"""`precompute`."""

import os
import shutil
import sys
import time
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastio._util.progress import progress_bar
from fastio._util.system import usable_cores
from fastio.cache import layout
from fastio.cache.catalogue import SKIPPED, write_catalogue
from fastio.cache.contents import REVISION
from fastio.cache.keys import CHANGED, Keys
from fastio.cache.options import Cache, StoreChoice, absolute_folder
from fastio.cache.sizes import size_text
from fastio.corpus import Corpus
from fastio.corpus.store.table_arrays import pack_corpus
from fastio.dataset import SpeechDataset
from fastio.errors import AudioError, CacheError, CorpusError, FastioError, SettingError
from fastio.features.native import front_end_of
from fastio.precomputing.filling import Outcomes, RowNumbers, cache_of, fill_on_ray, fill_on_threads
from fastio.precomputing.replacing import refuse_other_corpus
from fastio.precomputing.stored_outputs import describe_outputs
from fastio.text import Tokenizer
from fastio.text.identity import identity_of

_SAMPLE_ROWS = 64
_SMALLEST_SAMPLE_STEP = 5
_FEWEST_JUDGED_ROWS = 1000


def precompute(
    source: Any,
    out: str | os.PathLike[str],
    *,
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
        `audio_seconds`, `size_bytes` and `seconds`.

    Example:
        >>> precompute("cv/train.tsv", "cv-cache", features="nemo", tokenizer=Characters())
        >>> dataset = SpeechDataset("cv-cache")
    """
    start = time.monotonic()
    _check(source, out, jobs, shard, options)
    folder = absolute_folder(Cache(out).location)
    dataset = SpeechDataset(
        source,
        cache=Cache(folder, store=store, float16=float16, check_sources=check_sources),
        on_error=on_error,
        max_skipped_fraction=max_skipped_fraction,
        **options,
    )
    cache_of(dataset).stores.require_written()
    if not replace:
        refuse_other_corpus(folder, dataset, cache_of(dataset).keys)
    header = {
        **describe_outputs(dataset.clip_source.outputs),
        "revision": REVISION,
        "float16": bool(float16),
    }
    corpus, unusable = _self_contained(dataset)
    unusable |= _stored_but_unfit(dataset)
    if len(unusable) > max_skipped_fraction * len(dataset):
        raise FastioError(
            f"{len(unusable)} of {len(dataset)} rows are bad, which is over "
            f"max_skipped_fraction={max_skipped_fraction:g}. The first: {unusable[min(unusable)]}"
        )
    index, count = shard or (0, 1)
    first, end = (len(dataset) * part // count for part in (index, index + 1))
    rows = np.setdiff1d(np.arange(first, end), list(unusable))

    run = _Run(dataset, rows, max_skipped_fraction)
    threads = jobs or (1 if ray else usable_cores())
    try:
        # A few rows from all over tell the size, with the encodings that they turn out to need.
        sample = run.missing[:: max(len(run.missing) // _SAMPLE_ROWS, _SMALLEST_SAMPLE_STEP)]
        run.follow(fill_on_threads(dataset, sample, jobs or usable_cores()), 0, shown=False)
        rest = np.setdiff1d(run.missing, sample)
        run.check_space(folder, sample, rest, shown=progress)
        if len(rest) and ray:
            run.follow(fill_on_ray(dataset, rest, threads, ray), len(rest), shown=progress)
        else:
            run.follow(fill_on_threads(dataset, rest, threads), len(rest), shown=progress)
    finally:
        dataset.release_buffers()
    run.require_done()

    header["stores"] = [layout.store_name(settings) for settings in run.stores]
    keys = cache_of(dataset).settled_keys(run.stores)
    if not replace:  # Another run may have finished meanwhile.
        refuse_other_corpus(folder, dataset, keys)
    _write_corpus(folder, header, dataset, corpus, keys, unusable)
    skipped = run.skipped | {row: cause for row, cause in unusable.items() if first <= row < end}
    return {
        "rows": end - first,
        "computed": len(run.missing) - len(run.skipped),
        "reused": len(rows) - len(run.missing),
        "skipped": [skipped[row] for row in sorted(skipped)],
        "audio_seconds": run.samples(rows) / dataset.sample_rate,
        "size_bytes": run.size_bytes(rows),
        "seconds": time.monotonic() - start,
    }


def _check(source: Any, out: Any, jobs: Any, shard: Any, options: dict[str, Any]) -> None:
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


class _Run:
    """The rows of one shard, and what has become of them."""

    def __init__(self, dataset: SpeechDataset, rows: RowNumbers, max_skipped: float) -> None:
        self._dataset, self._rows, self._max_skipped = dataset, rows, max_skipped
        self._cache = cache_of(dataset)
        self.stores = _stores_of(dataset)
        self.missing = rows[~self._cache.has_whole_rows(self.stores)[rows]]
        self.skipped: dict[int, str] = {}
        self._judged = len(rows) - len(self.missing)

    def follow(self, outcomes: Outcomes, total: int, *, shown: bool) -> None:
        with closing(outcomes), progress_bar("Computing", total, shown=shown) as advance:
            for count, failures in outcomes:
                self._judged += count
                for row in sorted(failures):
                    self._skip(row, failures[row])
                advance(count)

    def _skip(self, row: int, error: FastioError) -> None:
        if self._dataset.on_error == "raise":
            raise error
        self.skipped[row] = str(error)
        fewest = min(len(self._dataset), _FEWEST_JUDGED_ROWS)
        if len(self.skipped) > self._max_skipped * max(self._judged, fewest):
            raise FastioError(
                f"{len(self.skipped)} of {self._judged} rows so far were bad, which is over "
                f"max_skipped_fraction={self._max_skipped:g}. The latest: {error}"
            ) from error
        store, keys = self._cache.stores[SKIPPED], self._cache.keys
        cause = str(error).encode("utf-8", "surrogateescape")
        if store.read(keys, [row])[0] != [bytearray(cause)]:
            store.add(keys[row].tolist(), 0, cause)

    def check_space(
        self, folder: Path, sample: RowNumbers, rest: RowNumbers, *, shown: bool
    ) -> None:
        if not len(rest):
            return
        stated = self._dataset.corpus.table.column("duration")
        weights = stated if np.isfinite(stated[self.missing]).all() else np.ones(len(stated))
        needed = self.size_bytes(sample) * weights[rest].sum() / (weights[sample].sum() or 1)
        free = shutil.disk_usage(folder).free
        estimate = f"{len(rest):,} rows need about {size_text(needed)}"
        if needed > free:
            raise CacheError(
                f"{estimate}, but {folder} has {size_text(free)} free. Make room, choose another "
                "folder, or halve the features with float16"
            )
        if shown:
            print(f"{estimate}; {size_text(free)} are free", file=sys.stderr)

    def require_done(self) -> None:
        stores = self._cache.stores
        stores.require_written()
        stores.refresh(force=True)
        absent = self._rows[~self._cache.has_whole_rows(self.stores)[self._rows]]
        if lost := sorted(set(absent.tolist()) - self.skipped.keys()):
            raise CacheError(
                f"{len(lost)} rows were computed but are not in {stores.folder}, first "
                f"{self._dataset.corpus[lost[0]].path}. Its size and time may have been out of "
                "reach when the run began; run it again"
            )

    def size_bytes(self, rows: RowNumbers) -> int:
        keys = self._cache.keys[rows]
        sizes = [self._cache.stores[each].lengths(keys, in_bytes=True) for each in self.stores]
        return int(np.maximum(sizes, 0).sum())

    def samples(self, rows: RowNumbers) -> int:
        lengths = self._cache.stores[self.stores[0]].lengths(self._cache.keys[rows])
        return int(np.maximum(lengths, 0).sum())


def _stores_of(dataset: SpeechDataset) -> list[layout.Settings]:
    """A row is done once it has an entry in each."""
    assert dataset.clip_source.recipe.cache is not None
    return dataset.clip_source.recipe.cache.settings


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
    for name, column in columns.items():
        corpus = corpus.with_column(name, column)
    return corpus, unusable


def _stored_but_unfit(dataset: SpeechDataset) -> dict[int, str]:
    """Rows whose audio was stored for other outputs, and is too short or long for these."""
    cache, outputs = cache_of(dataset), dataset.clip_source.outputs
    lengths = cache.stores[_stores_of(dataset)[0]].lengths(cache.keys)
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
) -> None:
    keep = np.ones(len(corpus), bool)
    keep[list(unusable)] = False
    if not keep.any():
        raise CorpusError(f"no row can be used; the first: {unusable[0]}")
    described, arrays = pack_corpus(corpus.filter(keep) if unusable else corpus)
    arrays["keys"] = keys[keep, :CHANGED]
    header = {**header, **described, "left_out": [unusable[row] for row in sorted(unusable)]}
    if tokens := dataset.clip_source.tokens:
        arrays |= {"token_ids": tokens.ids, "token_spans": tokens.spans[keep]}
        header |= {"pad_id": tokens.pad_id, "tokenizer": identity_of(dataset.tokenizer)}
    write_catalogue(folder, header, arrays)
    _save_tokenizer(folder / layout.TOKENIZER, dataset.tokenizer)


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

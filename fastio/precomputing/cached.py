"""`cached`."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from torch.utils.data import IterableDataset

from fastio.cache.options import Cache, absolute_folder
from fastio.cache.uses import record_use
from fastio.dataset.speech_view import SpeechView
from fastio.errors import SettingError
from fastio.precomputing.cached_speech import cache_speech
from fastio.precomputing.request import CacheRequest
from fastio.precomputing.whole_items import cache_items, item_settings


def cached(
    dataset: Any,
    directory: str | os.PathLike[str],
    *,
    key: str,
    fn: Callable[[Any], Any] | None = None,
    reads: Iterable[str] | None = None,
    time_axis: int | None = None,
    drop: Iterable[str] = (),
    batch_size: int = 16,
    num_workers: int = 0,
) -> Any:
    """Computes the rows that `directory` lacks, and returns a dataset that reads them from there.

    The result of a speech dataset is a speech dataset. Either kind has `lengths`, for a `Loader`.

    Args:
        dataset: A deterministic map-style dataset.
        key: Names `fn`, and a dataset that is not fastio's. Change it when they change.
        fn: Maps a batch from `fastio.collate` to a dict of tensors, which join each row's keys.
            A tensor `k` is cut to `k_lens`. A bare tensor, or one with its lengths, is `features`.
            Without it, rows have the outputs that are stored under `key`, if there are any.
        reads: The keys that `fn` is given, with their `_lens`; by default all. A change to any
            other leaves the stored outputs valid.
        time_axis: The axis of `fn`'s padded outputs that their lengths count, if it is not clear.
        drop: Keys not to store, such as `fn`'s inputs.
        batch_size, num_workers: For the pass that fills the cache.

    Example:
        >>> encode = lambda b: encoder(audio_signal=b["features"], length=b["features_lens"])
        >>> rows = cached(dataset, "encoded", key="parakeet-0.6b", fn=encode, reads=["features"])
        >>> loader = Loader(rows, max_batch_seconds=600, shuffle=True)
    """
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__") or not len(dataset):
        raise SettingError("cached needs a map-style dataset that has rows")
    if directory == "memory":
        raise SettingError("cached needs a folder, not memory; for one so named, pass './memory'")
    speech = SpeechView.of(dataset)
    if speech and any(part.on_error == "skip" for part in speech.parts):
        raise SettingError(
            "cached would keep the substitute of a skipped row for good; leave bad rows out "
            "of the corpus (precompute does), and use on_error='raise'"
        )
    folder = absolute_folder(Cache(directory).location)
    request = CacheRequest.checked(
        folder,
        key,
        fn,
        reads=reads,
        time_axis=time_axis,
        drop=drop,
        batch_size=batch_size,
        num_workers=num_workers,
    )
    try:
        if speech:
            result, use = cache_speech(speech, request)
        else:
            result, use = cache_items(dataset, request, item_settings(dataset, request))
    finally:
        request.stores.finish_writing()
    request.stores.require_written()
    record_use(folder, key, use)
    return result

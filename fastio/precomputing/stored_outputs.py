"""What `precompute` and `cached` store of a dataset."""

from typing import Any

from fastio.cache.contents import describe_features
from fastio.dataset.clip_source import ClipSource
from fastio.errors import FastioError, SettingError
from fastio.pipeline import Outputs, Pipeline, Recipe


def describe_outputs(outputs: Outputs) -> dict[str, Any]:
    """As JSON, all that decides a row's values apart from the corpus and the tokens."""
    if outputs.segment or outputs.is_random:
        raise SettingError(
            "segments, references and random transforms are never stored; give segment_samples=, "
            "reference= and such an augment= to the SpeechDataset that trains, with its cache"
        )
    if outputs.has_origin:
        raise SettingError("origin is never stored; give it to a SpeechDataset with a cache=")
    if outputs.timed:
        raise SettingError(
            "timed labels are never stored; give timed= to a SpeechDataset with a cache=, or to "
            "that of a precomputed folder"
        )
    waveforms, rate = dict(outputs.waveforms), outputs.rates[0]
    transforms = outputs.chain.describe_waveform_transforms()
    return {
        "features": [[key, describe_features(each)] for key, each in outputs.features.items()],
        "audio": bool(waveforms) if waveforms in ({}, {"audio": rate}) else waveforms,
        "sample_rate": rate,
        **({} if outputs.resampler == "soxr" else {"resampler": outputs.resampler}),
        "extra": list(outputs.extras.items()),
        **{key: track.describe() for key, track in outputs.tracks.items()},
        **({"transforms": transforms} if transforms else {}),
    }


def rounded_keys(source: ClipSource) -> list[str]:
    """The outputs that the dataset's cache rounds to half precision."""
    contents = source.recipe.cache.contents.values() if source.recipe.cache else ()
    return [key for each in contents for key, stored in each.outputs.items() if stored["float16"]]


class CacheFiller:
    """Computes only those of a dataset's outputs that its cache keeps."""

    def __init__(self, source: ClipSource) -> None:
        cache = source.recipe.cache
        assert cache is not None
        outputs = source.outputs.keeping(
            key for each in cache.contents.values() for key in each.outputs
        )
        # A failure to write is the caller's to raise.
        cache = cache._replace(warns_if_unwritten=False)
        self._source, self._pipeline = source, Pipeline(outputs)
        self._recipe = Recipe(outputs, source.sources, cache, source.limits)

    def fill(self, rows: list[int]) -> dict[int, FastioError]:
        """Stores these rows, and gives the error for each one that it cannot."""
        clips = self._source.clips(rows, [0] * len(rows))
        batch = self._pipeline.run(clips._replace(recipes=[self._recipe] * len(rows)))
        return {rows[position]: error for position, error in batch.failures.items()}

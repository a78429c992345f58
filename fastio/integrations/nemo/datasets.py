"""From a section of a NeMo config to a dataset and the options of its Loader."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from fastio.augment import Dither, Speed
from fastio.corpus import Corpus
from fastio.dataset import SpeechDataset
from fastio.errors import SettingError
from fastio.integrations._options import Options, SplitOptions, in_stage_order
from fastio.integrations.nemo import augmenting
from fastio.integrations.nemo.front_end import ModelTokenizer, features_of
from fastio.integrations.nemo.manifests import joined_corpora
from fastio.integrations.nemo.planning import RowFacts, plan_rows
from fastio.integrations.nemo.sections import Section
from fastio.integrations.nemo.sources import Source, read_sources

_SOURCE_COLUMN = "nemo_source"


@dataclass(frozen=True)
class Data:
    parts: Sequence[Any]
    """A dataset for each speed."""
    rows: Any
    """Those of an epoch, or None for all."""
    loader_options: Options

    @property
    def dataset(self) -> Any:
        whole = self.parts[0] if len(self.parts) == 1 else ConcatDataset(self.parts)
        return whole if self.rows is None else Subset(whole, self.rows.tolist())


def read_data(
    model: Any,
    section: Section,
    given: SplitOptions,
    *,
    with_features: bool,
    corpus: Corpus | None = None,
) -> Data:
    sample_rate = model.preprocessor._sample_rate
    if (rate := section.get("sample_rate", sample_rate)) != sample_rate:
        raise SettingError(f"the config has sample_rate={rate}, but the model takes {sample_rate}")
    options = {"sample_rate": sample_rate, **given.dataset}
    if corpus is not None:
        sources = [Source(corpus, 1.0)]
    else:
        sources = read_sources(section, given.corpus)
        corpus = joined_corpora([source.corpus for source in sources])
    if len(sources) > 1:
        numbers = np.repeat(np.arange(len(sources)), [len(each.corpus) for each in sources])
        corpus = corpus.with_column(_SOURCE_COLUMN, numbers.tolist())
    if "tokenizer" not in options:
        options["tokenizer"] = ModelTokenizer.of(model, section)
        corpus = corpus if section.uses_lhotse else ModelTokenizer.with_token_labels(corpus)
    if with_features:
        options["features"] = features_of(model)

    transforms = in_stage_order(
        augmenting.transforms_of(section, sample_rate), options.pop("augment", None)
    )
    if with_features and given.is_training and (dither := model.preprocessor.featurizer.dither):
        transforms = in_stage_order(transforms, Dither(std=dither))
    parts = []
    for speed in augmenting.speeds_of(section):
        chain = transforms if speed == 1 else in_stage_order(Speed(factors=[speed]), transforms)
        parts.append(SpeechDataset(corpus, augment=chain, **bounds_of(section, speed) | options))

    facts = RowFacts(
        np.concatenate([part.padded_durations for part in parts]),
        np.concatenate([np.asarray(part.token_counts) for part in parts]),
        np.concatenate([_source_numbers(part, sources) for part in parts]),
    )
    return Data(parts, *plan_rows(section, sources, facts, given))


def bounds_of(section: Section, speed: float = 1.0) -> Options:
    """The dataset's filters. NeMo applies them to a clip as it is at that speed."""
    scales = {
        "min_duration": ("min_duration", speed),
        "max_duration": ("max_duration", speed),
        "min_tps": ("min_tokens_per_second", 1 / speed),
        "max_tps": ("max_tokens_per_second", 1 / speed),
    }
    if section.get("trim_silence"):  # The durations before trimming have been filtered.
        section = replace(section, fields={})
    return {
        name: bound * scale
        for key, (name, scale) in scales.items()
        if isinstance(bound := section.get(key), int | float) and 0 < bound < math.inf
    }


def _source_numbers(part: SpeechDataset, sources: Sequence[Source]) -> Any:
    if len(sources) == 1:
        return np.zeros(len(part), np.int64)
    return np.array(part.corpus.extra_values(_SOURCE_COLUMN, range(len(part))), np.int64)

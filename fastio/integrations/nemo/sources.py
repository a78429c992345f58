"""The corpora that a NeMo config names, and how it mixes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.integrations._options import Options
from fastio.integrations.nemo.manifests import joined_corpora, read_manifest, read_other
from fastio.integrations.nemo.sections import (
    SOURCE_KEYS,
    Section,
    load_yaml,
    resolved,
    without_unset,
)

_INHERITED = ("use_lhotse", "text_field", "force_finite", "channel_selector", "keep")
_ENTRY_TYPES = ("nemo", "nemo_tarred", "lhotse", "lhotse_shar", "parquet", "group")
_MOST_LEVELS = 16


@dataclass(frozen=True)
class Source:
    corpus: Corpus
    share: float
    """Of an epoch's rows. The shares of a section's sources add up to 1 at most."""
    repeats: int = 1
    batch_size: int | None = None


def read_sources(section: Section, reading: Options) -> list[Source]:
    """`reading` has arguments of `Corpus`."""
    if not any(map(section.get, SOURCE_KEYS)):
        raise SettingError(f"{section.name} names no data; set its manifest_filepath or input_cfg")
    if section.uses_lhotse:
        return _read_entry(section, reading, level=0)
    if not section.get("is_tarred"):
        section = section.with_fields(tarred_audio_filepaths=None)
    sources = _within_bounds(_read_list(section, reading), section)
    if section.get("is_concat"):
        return _shared_out(sources, _concat_weights(section, sources))
    return _with_bucket_settings(sources, section) if section.get("is_tarred") else sources


def read_joined(section: Section, reading: Options) -> Corpus:
    """Each row once."""
    return joined_corpora([source.corpus for source in read_sources(section, reading)])


def _read_entry(entry: Section, reading: Options, level: int) -> list[Source]:
    if entry.get("extra_fields"):
        raise entry.refusal("extra_fields", "write those fields into the manifest")
    if entry.get("input_cfg"):
        sources = _read_group(entry, reading, level)
    else:
        sources = _read_list(entry, reading)
    if entry.get("force_finite"):  # Then the weights only order the rows, and each comes once.
        sources = _shared_out(sources, [len(source.corpus) for source in sources])
    for name, value in entry.get("tags", {}).items():
        sources = [
            replace(each, corpus=each.corpus.with_column(name, [value] * len(each.corpus)))
            for each in sources
        ]
    return sources


def _read_group(group: Section, reading: Options, level: int) -> list[Source]:
    entries = group.get("input_cfg")
    if isinstance(entries, str):
        entries = resolved(load_yaml(group.path(entries)), entries)
    if not (isinstance(entries, list) and entries and all(isinstance(e, Mapping) for e in entries)):
        raise group.refusal("input_cfg", "give a list of entries, or a YAML file that holds one")
    if level == _MOST_LEVELS:
        raise SettingError(f"input_cfg has over {_MOST_LEVELS} levels; does a file name itself?")
    weights = [entry["weight"] for entry in entries if entry.get("weight") is not None]
    if weights and len(weights) != len(entries):
        raise SettingError(f"{group.name}.input_cfg: give every entry a weight, or none")
    temperature = later = group.get("reweight_temperature", 1.0)
    if isinstance(temperature, list):  # One for each level.
        temperature, later = temperature[0], temperature[1:] or None
    shares = _checked_weights(group, weights or [1] * len(entries)) ** temperature

    inherited = {key: group.get(key) for key in _INHERITED} | {"reweight_temperature": later}
    sources = []
    for number, (fields, share) in enumerate(zip(entries, shares / shares.sum(), strict=True)):
        fields = without_unset({**inherited, **without_unset(fields)})
        entry = Section(f"{group.name}.input_cfg[{number}]", fields, group.folder)
        if entry.get("type") not in _ENTRY_TYPES:
            raise entry.refusal("type", f"fastio reads {', '.join(_ENTRY_TYPES)}")
        members = _read_entry(entry, reading, level + 1)
        sources += [replace(each, share=each.share * share) for each in members]
    return sources


def _read_list(section: Section, reading: Options) -> list[Source]:
    """A path, several with commas, or a list of paths, `[path]` or `[path, weight]`."""
    key = next(filter(section.get, SOURCE_KEYS[1:]), None)
    if key is None:
        raise SettingError(f"{section.name} has none of {', '.join(SOURCE_KEYS)}")
    items, weights = _items(section.get(key)), []
    if section.get("is_concat") and len(items) == 1:
        items = _items(items[0])  # NeMo allows an extra level here.
    for item in items:
        weights.append(item.pop() if len(item) == 2 and isinstance(item[1], Real) else None)
    # NeMo's own examples also spell it without the s.
    tars = _items(section.get("tarred_audio_filepaths", section.get("tarred_audio_filepath", [])))
    if len(tars) != len(items):
        tars = [[path for paths in tars for path in paths]] * len(items)

    corpora = []
    for paths, shards in zip(items, tars, strict=True):
        if key == "manifest_filepath" and section.get("type") != "parquet":
            parts = [read_manifest(section, path, shards, reading) for path in paths]
        else:
            parts = [read_other(section, path, reading) for path in paths]
        corpora.append(joined_corpora(parts))
    chosen = [len(c) if w is None else w for c, w in zip(corpora, weights, strict=True)]
    sources = _shared_out([Source(c, 1.0) for c in corpora], _checked_weights(section, chosen))
    return [_with_kept_rows(each, section) for each in sources]


def _with_kept_rows(source: Source, section: Section) -> Source:
    """NeMo filters by `keep` after it mixes, so the rows that go take their share along."""
    corpus = source.corpus
    if not (section.uses_lhotse and len(corpus) and "validation_status" in corpus.extra_columns):
        return source
    statuses = corpus.extra_values("validation_status", range(len(corpus)))
    kept = corpus.filter([each in (None, section.get("keep", "pass")) for each in statuses])
    return replace(source, corpus=kept, share=source.share * len(kept) / len(corpus))


def _items(value: Any) -> list[list[Any]]:
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, list) else [items]
    return [
        list(item)
        if item and isinstance(item, list)
        else item.split(",")
        if isinstance(item, str)
        else [item]
        for item in items
    ]


def _checked_weights(section: Section, weights: Sequence[Any]) -> Any:
    if not all(isinstance(each, Real) and 0 <= float(each) < np.inf for each in weights):
        raise SettingError(f"{section.name}: weights are numbers from 0 up, got {weights!r:.80}")
    if not any(weights):
        raise SettingError(f"{section.name} has no rows, or none with a weight above 0")
    return np.asarray(weights, np.float64)


def _shared_out(sources: list[Source], weights: Any) -> list[Source]:
    shares = np.asarray(weights) / max(np.sum(weights), np.finfo(float).tiny)
    return [replace(each, share=share) for each, share in zip(sources, shares, strict=True)]


def _within_bounds(sources: list[Source], section: Section) -> list[Source]:
    """Without Lhotse, NeMo filters by the listed durations before it trims, counts or mixes."""
    if not any(map(section.get, ("trim_silence", "max_utts", "is_concat"))):
        return sources  # The dataset filters, and counts what it removes.
    low, high = section.get("min_duration", 0), section.get("max_duration") or np.inf
    room = None if section.get("is_tarred") else section.get("max_utts") or None
    kept = []
    for source in sources:
        durations = source.corpus.durations
        corpus = source.corpus.filter(~((durations < low) | (durations > high)))[:room]
        kept.append(replace(source, corpus=corpus))
        if room is not None and not section.get("is_concat"):
            room -= len(corpus)
    pairs = zip(kept, sources, strict=True)
    return _shared_out(kept, [s.share * len(k.corpus) / max(len(s.corpus), 1) for k, s in pairs])


def _concat_weights(section: Section, sources: list[Source]) -> Any:
    if section.get("concat_sampling_scale", 1) != 1:
        raise section.refusal(
            "concat_sampling_scale", "remove it, and set limit_train_batches or max_epochs"
        )
    technique = section.get("concat_sampling_technique", "temperature")
    weights: Any = [1] * len(sources)
    if technique == "temperature":
        temperature = section.get("concat_sampling_temperature", 5)
        if not (isinstance(temperature, int | float) and temperature > 0):
            raise section.refusal("concat_sampling_temperature", "it must be above 0")
        rows = np.array([len(source.corpus) for source in sources])
        weights = ((rows / max(rows.max(), 1)) ** (1 / temperature)).tolist()
    elif technique == "random":
        weights = _one_for_each(section, "concat_sampling_probabilities", sources) or weights
    elif technique != "round-robin":
        raise section.refusal("concat_sampling_technique", "use temperature, random or round-robin")
    return _checked_weights(section, weights)


def _with_bucket_settings(sources: list[Source], section: Section) -> list[Source]:
    """For tarred sets that were split by duration, shortest first."""
    if len(sources) > 1 and (size := section.get("bucketing_batch_size")):
        if isinstance(size, int):
            sizes = [size * count for count in range(len(sources), 0, -1)]
            section = section.with_fields(bucketing_batch_size=sizes)
        sizes = _one_for_each(section, "bucketing_batch_size", sources, whole=True)
        sources = [replace(each, batch_size=n) for each, n in zip(sources, sizes, strict=True)]
    if repeats := _one_for_each(section, "bucketing_weights", sources, whole=True):
        sources = [replace(each, repeats=n) for each, n in zip(sources, repeats, strict=True)]
    return sources


def _one_for_each(
    section: Section, key: str, sources: list[Source], *, whole: bool = False
) -> list[Any]:
    values: list[Any] = section.get(key) or []
    if values and not (isinstance(values, list) and len(values) == len(sources)):
        raise section.refusal(key, f"give one value for each of the {len(sources)} manifests")
    if whole and not all(isinstance(value, int) and value > 0 for value in values):
        raise section.refusal(key, "give whole numbers from 1 up")
    return values

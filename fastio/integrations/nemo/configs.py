"""From a `train_ds` or `validation_ds` config to a corpus and options."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fastio._system import import_optional
from fastio.corpus import Corpus
from fastio.errors import SettingError
from fastio.integrations._options import Options, has_budget

_HONOURED = {
    *("manifest_filepath", "sample_rate", "min_duration", "max_duration", "channel_selector"),
    *("batch_size", "batch_duration", "shuffle", "drop_last", "seed", "num_workers", "pin_memory"),
    *("use_lhotse", "text_field", "use_start_end_token", "name", "defer_setup"),
    *("labels", "parser", "unk_index", "blank_index", "normalize_transcripts"),
}
# These tune how NeMo buckets and shuffles, which fastio's planner does in its place.
_SUPERSEDED = {
    *("bucketing_strategy", "use_bucketing", "num_buckets", "bucket_duration_bins"),
    *("bucket_buffer_size", "num_cuts_for_bins_estimate", "shuffle_buffer_size", "shuffle_n"),
    *("use_semi_sorted_batching", "randomization_factor", "shard_seed", "concurrent_bucketing"),
    # These mean something only beside a setting that is refused.
    *("tarred_shard_strategy", "skip_missing_manifest_entries", "lang_field"),
}
_ADVICE = {
    "augmentor": "pass augment= with the transforms of fastio.augment",
    "bucketing_batch_size": "pass max_batch_seconds=",
    "bucket_batch_size": "pass max_batch_seconds=",
    "quadratic_duration": "pass max_batch_cost=",
    "is_tarred": "fastio finds the shards that lie beside a tarred manifest",
    "tarred_audio_filepaths": "fastio finds the shards that lie beside a tarred manifest",
}


def read_sections(config: Any) -> dict[str, dict[str, Any]]:
    """`train_ds`, and `validation_ds` if it names a manifest."""
    omegaconf = import_optional("omegaconf", package="omegaconf", purpose="the NeMo integration")
    read, folder = omegaconf.OmegaConf, None
    if isinstance(config, str | os.PathLike):
        config, folder = read.load(config), Path(config).parent
    elif isinstance(config, dict):
        config = read.create(config)
    if not isinstance(config, Mapping):
        raise SettingError(
            f"config must be a NeMo config or a YAML file's path, got {config!r:.80}"
        )
    config = config.get("model", config)
    if "manifest_filepath" in config:
        config = {"train_ds": config}
    sections = {}
    for name in ("train_ds", "validation_ds"):
        if (section := config.get(name)) is not None and section.get("manifest_filepath"):
            sections[name] = fields = read.to_container(section, resolve=True)
            _refuse_unknown(name, fields)
            fields["manifest_filepath"] = _manifests(fields["manifest_filepath"], folder)
    if "train_ds" not in sections:
        raise SettingError("the config has no train_ds with a manifest_filepath")
    return sections


def _refuse_unknown(section: str, fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if value and name not in _HONOURED and name not in _SUPERSEDED:
            advice = f", and {_ADVICE[name]}" if name in _ADVICE else ""
            raise SettingError(f"{section}.{name}={value!r} cannot be honoured; remove it{advice}")


def _manifests(value: Any, folder: Path | None) -> list[str]:
    """Paths as NeMo takes them, or else relative to the config's file."""
    paths = []
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, list) and len(entry) == 1:
            [entry] = entry
        if not isinstance(entry, str | os.PathLike):
            raise SettingError(f"manifest_filepath holds {entry!r}; for weights, pass balance=")
        for path in map(os.path.expanduser, os.fspath(entry).split(",")):
            is_beside = folder and not os.path.exists(path) and (folder / path).exists()
            paths.append(str(folder / path) if folder and is_beside else path)
    return paths


def read_corpus(manifests: list[str], config: Mapping[str, Any]) -> Corpus:
    columns = {"text": config["text_field"]} if config.get("text_field") else None
    corpus = Corpus(manifests, columns=columns)
    # NeMo crops every row to its duration, and a Corpus only those that have an offset.
    table = corpus.table
    offsets, has_duration = table.column("offset"), table.column("duration") > 0
    numbers = {**table.numbers, "offset": np.where(np.isnan(offsets) & has_duration, 0.0, offsets)}
    if (channel := config.get("channel_selector")) not in (None, "average"):
        if not isinstance(channel, int) or channel < 0:
            raise SettingError(f"channel_selector must be 'average' or one number, got {channel!r}")
        numbers["channel"] = np.full(len(corpus), channel, np.int32)
    return corpus.with_table(replace(table, numbers=numbers))


def dataset_options(config: Mapping[str, Any], sample_rate: int) -> Options:
    if (rate := config.get("sample_rate") or sample_rate) != sample_rate:
        raise SettingError(f"the config has sample_rate={rate}, but the model takes {sample_rate}")
    bounds = {name: config.get(name) or None for name in ("min_duration", "max_duration")}
    return {"sample_rate": sample_rate, **bounds}


def loader_options(config: Mapping[str, Any], given: Options, *, is_training: bool) -> Options:
    options: Options = {
        "shuffle": config.get("shuffle", is_training),
        "bucket": None if is_training else True,
        "drop_last": bool(config.get("drop_last")),
        "pin_memory": bool(config.get("pin_memory")) and torch.cuda.is_available(),
    }
    if config.get("num_workers"):
        options["num_workers"] = config["num_workers"]
    if isinstance(config.get("seed"), int):
        options["seed"] = config["seed"]
    if not has_budget(given):
        options["batch_size"] = config.get("batch_size")
        options["max_batch_seconds"] = config.get("batch_duration")
        if not any([options["batch_size"], options["max_batch_seconds"], given.get("batch_size")]):
            raise SettingError("the config has neither batch_size nor batch_duration")
    return options | given

"""A trainer's config as the source of a command."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastio.corpus import Corpus
from fastio.errors import SettingError

_MOST_JSON_BYTES = 16 << 20


@dataclass(frozen=True)
class TrainerConfig:
    """What `attach` would take from it, as far as that needs no model."""

    corpus: Corpus
    """The training rows within the config's bounds on duration."""
    task: str
    """`"tts"` or `"asr"`."""
    outputs: dict[str, Any]
    """Arguments of `SpeechDataset`: the sample rate, and any features and trimming."""
    batch_size: int | None
    max_batch_seconds: float | None = None


def read_config(source: Any, **reading: Any) -> TrainerConfig | None:
    """None unless `source` is a Coqui or NeMo config. `reading` has arguments of `Corpus`."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(os.path.expanduser(source))
    if not os.path.isfile(path):
        return None
    if path.suffix.lower() in (".yaml", ".yml"):
        return _read_nemo(path, reading)
    return _read_coqui(path, reading) if _is_coqui_config(path) else None


def _is_coqui_config(path: Path) -> bool:
    if path.suffix.lower() != ".json" or path.stat().st_size > _MOST_JSON_BYTES:
        return False
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError):  # JSON lines, as a rule.
        return False
    return isinstance(fields, dict) and {"model", "audio", "datasets"} <= fields.keys()


def _read_coqui(path: Path, reading: dict[str, Any]) -> TrainerConfig:
    from fastio.integrations.coqui import datasets

    config = datasets.read_config_file(path)
    corpus = datasets.corpus_of(config, datasets.samples_of(config)[0], reading)
    outputs: dict[str, Any] = {"sample_rate": config.audio.sample_rate}
    if config.model == "vits":
        outputs |= {"features": datasets.vits_features(config), "audio": True}
    corpus = _within(corpus, datasets.duration_bounds(config))
    return TrainerConfig(corpus, "tts", outputs, config.batch_size)


def _read_nemo(path: Path, reading: dict[str, Any]) -> TrainerConfig:
    from fastio.augment import TrimSilence
    from fastio.integrations.nemo.datasets import bounds_of
    from fastio.integrations.nemo.sections import read_sections
    from fastio.integrations.nemo.sources import read_joined

    section = read_sections(path)["train_ds"]
    outputs: dict[str, Any] = {"sample_rate": section.get("sample_rate", 16000)}
    if section.get("trim_silence"):
        outputs["augment"] = TrimSilence()
    corpus = _within(read_joined(section, reading), bounds_of(section))
    sizes = section.get("batch_size"), section.get("batch_duration")
    return TrainerConfig(corpus, "asr", outputs, *sizes)


def _within(corpus: Corpus, bounds: dict[str, Any]) -> Corpus:
    """A row whose file cannot be read stays, so that the command reports it."""
    low, high = bounds.get("min_duration", 0), bounds.get("max_duration", math.inf)
    kept = corpus.filter(~((corpus.durations < low) | (corpus.durations > high)))
    if not len(kept):
        raise SettingError(f"none of the config's {len(corpus)} rows lasts {low:g} to {high:g} s")
    return kept

"""Reads a NeMo config's `train_ds` and `validation_ds`, and sorts their settings.

NeMo has two loaders, with and without `use_lhotse`. Each ignores the other's settings.
"""

import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fastio._util.system import import_optional
from fastio.errors import SettingError

_logger = logging.getLogger("fastio")

SOURCE_KEYS = ("input_cfg", "shar_path", "cuts_path", "manifest_filepath")
"""What can name the data. NeMo takes the first that is set."""

_FOLLOWED = {
    *("manifest_filepath", "tarred_audio_filepaths", "sample_rate", "channel_selector"),
    *("min_duration", "max_duration", "batch_size", "batch_duration", "shuffle", "drop_last"),
    *("seed", "num_workers", "pin_memory", "use_lhotse", "text_field", "name", "val_dl_idx"),
    *("labels", "parser", "unk_index", "blank_index", "normalize_transcripts"),
}
_FOLLOWED_WITH_LHOTSE = {
    *("input_cfg", "cuts_path", "shar_path", "reweight_temperature", "force_finite", "keep"),
    *("quadratic_duration", "bucket_batch_size", "bucketing_2d_strict_mode", "min_tps", "max_tps"),
    *("perturb_speed", "noise_path", "noise_snr", "noise_mix_prob"),
    *("rir_enabled", "rir_path", "rir_prob", "cuda_expandable_segments"),
    *("lowpass_enabled", "clipping_enabled", "compression_enabled"),
}
_FOLLOWED_WITHOUT_LHOTSE = {
    *("augmentor", "trim_silence", "use_start_end_token", "max_utts", "is_tarred", "is_concat"),
    *("concat_sampling_technique", "concat_sampling_temperature", "concat_sampling_scale"),
    *("concat_sampling_probabilities", "bucketing_batch_size", "bucketing_weights"),
}
_WITHOUT_EFFECT = {
    # These tune how NeMo reads, buckets and shuffles, which fastio does in its own way.
    *("bucketing_strategy", "use_bucketing", "num_buckets", "bucket_duration_bins", "shuffle_n"),
    *("bucket_buffer_size", "num_cuts_for_bins_estimate", "shuffle_buffer_size", "shard_seed"),
    *("use_semi_sorted_batching", "randomization_factor", "concurrent_bucketing", "use_dali"),
    *("tarred_shard_strategy", "shard_manifests", "skip_missing_manifest_entries", "int_values"),
    *("tarred_random_access", "max_open_streams", "slice_length", "pretokenize", "defer_setup"),
    *("force_map_dataset", "force_iterable_dataset", "lang_field"),
    *("concat_shuffle", "concat_sampling_seed"),
    # These concern text, or mean something only beside a setting that is refused.
    *("min_tokens", "max_tokens", "min_tpt", "max_tpt", "measure_total_length", "batch_tokens"),
    *("token_equivalent_duration", "quadratic_factor", "sampler_fusion", "code_switched"),
    *("db_norm", "truncate_offset_type", "keep_excessive_supervisions", "pad_direction"),
}
_NUMBERS = {
    *("sample_rate", "min_duration", "max_duration", "batch_size", "batch_duration", "max_utts"),
    *("quadratic_duration", "min_tps", "noise_mix_prob", "rir_prob"),
}
_DETAIL_PREFIXES = ("concatenate_", "cut_into_windows_", "lowpass_", "compression_", "clipping_")

_OWN_CORPUS = "remove it, and pass corpus= with {}"
_REFUSED_WITH_LHOTSE = {
    "concatenate_samples": _OWN_CORPUS.format("Corpus(manifest).joined(max_seconds)"),
    "truncate_duration": "use max_duration, or give the rows an offset and a duration",
    "cut_into_windows_duration": "list each window as a row with an offset and a duration",
    "pad_min_duration": "use min_duration, or pass pad_to_seconds=",
    "multi_config": "list the sources in one input_cfg, with weights",
    "max_cer": _OWN_CORPUS.format("Corpus(manifest).filter(function)"),
    "prompt_format": "prompted models need NeMo's own loader",
    "use_multimodal_sampling": "rows without audio need NeMo's own loader",
    "metadata_only": "remove it",
}
_REFUSED_WITHOUT_LHOTSE = {
    "hf_data_cfg": _OWN_CORPUS.format("Corpus(datasets.load_dataset(...))"),
    "is_code_switched": _OWN_CORPUS.format("Corpus(manifests).joined(max_seconds)"),
    "return_sample_id": "remove it; a batch has only what the training step takes",
}


@dataclass(frozen=True)
class Section:
    """A `train_ds`, a `validation_ds` or an entry of their `input_cfg`, without unset fields."""

    name: str
    fields: Mapping[str, Any]
    folder: Path | None
    """That of the config's file."""

    @property
    def uses_lhotse(self) -> bool:
        return bool(self.get("use_lhotse"))

    def get(self, key: str, default: Any = None) -> Any:
        return self.fields.get(key, default)

    def with_fields(self, **fields: Any) -> "Section":
        return replace(self, fields=without_unset({**self.fields, **fields}))

    def path(self, value: Any) -> str:
        """A path as NeMo takes it, or else relative to the config's file."""
        if not isinstance(value, str | os.PathLike):
            raise SettingError(f"{self.name} holds {value!r:.80} where a path belongs")
        path = os.path.expanduser(os.fspath(value).strip())
        if self.folder is None or "://" in path:
            return path
        # A pattern does not exist itself, but its folder does.
        for test in (path, os.path.dirname(path)):
            if os.path.exists(test):
                return path
            if (self.folder / test).exists():
                return str(self.folder / path)
        return path

    def refusal(self, key: str, advice: str) -> SettingError:
        return SettingError(f"{self.name}.{key}={self.get(key)!r:.80} cannot be honoured; {advice}")


def without_unset(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, "???", "")}


def load_yaml(path: str | os.PathLike[str]) -> Any:
    read = _omegaconf().OmegaConf
    import yaml  # OmegaConf needs it too.

    try:
        return read.load(os.path.expanduser(path))
    except OSError as error:
        raise SettingError(f"{path}: {error.strerror or error}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SettingError(f"{path} is not a YAML config: {error}") from None


def resolved(node: Any, name: str) -> Any:
    """Plain lists and dicts, with every `${...}` filled in."""
    omegaconf = _omegaconf()
    try:
        return omegaconf.OmegaConf.to_container(node, resolve=True)
    except omegaconf.errors.OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise SettingError(f"{name}: {cause}; pass the whole config") from None


def read_sections(config: Any, *, lhotse_keys: Collection[str] = ()) -> dict[str, Section]:
    """`train_ds`, and `validation_ds` if it names any data.

    Args:
        lhotse_keys: The installed NeMo's Lhotse settings. One that fastio does not know is refused.
    """
    folder = None
    if isinstance(config, str | os.PathLike):
        config, folder = load_yaml(config), Path(config).expanduser().parent
    elif isinstance(config, dict):
        config = _omegaconf().OmegaConf.create(config)
    if not isinstance(config, Mapping):
        raise SettingError(
            f"config must be a NeMo config or a YAML file's path, got {config!r:.80}"
        )
    if isinstance(config.get("model"), Mapping) and "train_ds" not in config:
        config = config["model"]
    if "train_ds" not in config:
        config = {"train_ds": config}
    sections = {}
    for name in ("train_ds", "validation_ds"):
        if config.get(name) is not None:
            if not isinstance(config[name], Mapping):
                raise SettingError(f"{name} must hold settings, got {config[name]!r:.80}")
            fields = resolved(config[name], name)
            if fields.get("clipping_oversampling", 2) is None:  # Here null is not the default.
                fields["clipping_oversampling"] = 1
            section = Section(name, without_unset(fields), folder)
            if name == "train_ds" or any(map(section.get, SOURCE_KEYS)):
                sections[name] = _with_settings_that_apply(section, lhotse_keys)
    if "train_ds" not in sections:
        raise SettingError("the config has no train_ds")
    return sections


def _omegaconf() -> Any:
    return import_optional("omegaconf", package="omegaconf", purpose="reading a NeMo config")


def _with_settings_that_apply(section: Section, lhotse_keys: Collection[str]) -> Section:
    if not section.get("manifest_filepath") and any(map(section.get, SOURCE_KEYS)):
        section = section.with_fields(use_lhotse=True)  # Only that loader reads the others.
    lhotse = section.uses_lhotse
    followed = _FOLLOWED | (_FOLLOWED_WITH_LHOTSE if lhotse else _FOLLOWED_WITHOUT_LHOTSE)
    refused = _REFUSED_WITH_LHOTSE if lhotse else _REFUSED_WITHOUT_LHOTSE
    ignored = []
    for key, value in section.fields.items():
        if key in _NUMBERS and key in followed and not isinstance(value, int | float):
            raise section.refusal(key, "it must be a number")
        is_off = not value or value in (-1, float("inf"))
        if key in refused and not is_off:
            raise section.refusal(key, refused[key])
        if key in followed or key in _WITHOUT_EFFECT or str(key).startswith(_DETAIL_PREFIXES):
            continue
        if lhotse and key in lhotse_keys and not is_off:
            raise section.refusal(key, "fastio does not know this setting, so remove it")
        ignored.append(key)
    if names := [str(key) for key in ignored if section.get(key)]:
        _logger.warning(
            "%s: NeMo ignores %s %s use_lhotse, and so does fastio",
            *(section.name, ", ".join(names), "with" if lhotse else "without"),
        )
    return replace(section, fields={k: v for k, v in section.fields.items() if k not in ignored})

"""Reads a tokenizer's arguments from the configuration of a Coqui or Piper checkpoint."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastio.errors import SettingError
from fastio.text.cleaners import name_coqui_cleaner
from fastio.text.saved import read_json_object
from fastio.text.vocabulary import Vocabulary

# Coqui's symbols for a configuration that lists none.
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_PUNCTUATION = "!'(),-.:;? "
_IPA = (
    "iyɨʉɯuɪʏʊeøɘəɵɤoɛœɜɞʌɔæɐaɶɑɒᵻʘɓǀɗǃʄǂɠǁʛpbtdʈɖcɟkɡqɢʔɴŋɲɳnɱmʙrʀⱱɾɽɸβfvθðszʃʒʂʐçʝxɣχʁħʕhɦɬɮʋ"
    "ɹɻjɰlɭʎʟˈˌːˑʍwɥʜʢʡɕʑɺɧʲ\u0303ɚ˞ɫ"
)
_SPECIALS = {"pad": "<PAD>", "eos": "<EOS>", "bos": "<BOS>", "blank": "<BLNK>"}
# Where Coqui's default phonemizer is, or can be, another than espeak.
_OWN_PHONEMIZER_LANGUAGES = ("be", "bn", "ja-jp", "ko-kr", "zh-cn")


@contextmanager
def _reading(config: Any, trainer: str) -> Iterator[Mapping[str, Any]]:
    """Gives `config` as a mapping, and turns a missing or mistyped field into a SettingError."""
    name = f"the {trainer} configuration"
    if isinstance(config, str | os.PathLike):
        name, config = f"{name} {config}", read_json_object(Path(config))
    elif hasattr(config, "to_dict"):
        config = config.to_dict()
    if not isinstance(config, Mapping):
        raise SettingError(f"{name} must be a path, a dict or a config object; got {config!r:.80}")
    try:
        yield config
    except SettingError as error:
        raise SettingError(f"{name}: {error}") from None
    except KeyError as error:
        raise SettingError(f"{name} has no field {error}") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise SettingError(f"{name} has a field of the wrong type: {error}") from error


def coqui_arguments(config: Any, *, phonemes: bool) -> dict[str, Any]:
    with _reading(config, "Coqui") as fields:
        if not fields.keys() & {"use_phonemes", "characters", "text_cleaner"}:
            raise KeyError("use_phonemes")
        if bool(fields.get("use_phonemes")) != phonemes:
            state, other = ("off", "Characters") if phonemes else ("on", "Phonemes")
            raise SettingError(f"use_phonemes is {state}; use fastio.{other}.from_coqui")
        datasets = fields.get("datasets") or []
        tags = {dataset.get("language") or "" for dataset in datasets}
        cleaner = fields.get("text_cleaner")
        shared_tag = tags.pop() if len(tags) == 1 else ""
        add_blank = bool(fields.get("add_blank", fields.get("model") == "vits"))
        add_bos_eos = bool(fields.get("enable_eos_bos_chars"))
        roles = ["pad", *["blank"] * add_blank, *["bos", "eos"] * add_bos_eos]
        arguments = {
            "vocabulary": _coqui_vocabulary(fields.get("characters"), phonemes, roles),
            "cleaner": name_coqui_cleaner(cleaner, shared_tag) if cleaner else None,
            "add_blank": add_blank,
            "add_bos_eos": add_bos_eos,
            "on_unknown": "checkpoint",
        }
        if not phonemes:
            return arguments
        if fields.get("phonemizer") != "multi_phonemizer":
            language = _coqui_language(fields.get("phonemizer"), fields["phoneme_language"])
            return {**arguments, "mode": "coqui", "language": language, "row_languages": False}
        voices = {
            dataset["language"]: _coqui_language(dataset.get("phonemizer"), dataset["language"])
            for dataset in datasets
        }
        if not voices:
            raise KeyError("datasets")
        first = next(iter(voices.values()))
        return {**arguments, "mode": "coqui", "language": first, "row_languages": voices}


def _coqui_language(phonemizer: str | None, language: str | None) -> str:
    if not language:
        raise SettingError("it names no language for its phonemes")
    if phonemizer != "espeak" and (phonemizer or language in _OWN_PHONEMIZER_LANGUAGES):
        raise SettingError(
            f"its phonemizer for {language!r} is {phonemizer or 'its own'}, not espeak; "
            "pass the model's tokenizer.text_to_ids as the tokenizer"
        )
    return "en-us" if language == "en" else language


def _coqui_vocabulary(
    fields: Mapping[str, Any] | None, phonemes: bool, used_roles: list[str]
) -> Vocabulary:
    if fields is None:
        symbols = _IPA if phonemes else _LETTERS
        fields = {**_SPECIALS, "characters": symbols, "punctuations": _PUNCTUATION}
    default_kind = "IPAPhonemes" if phonemes else "Graphemes"
    kind = (fields.get("characters_class") or default_kind).rpartition(".")[2]
    pad = fields.get("pad", _SPECIALS["pad"])
    characters, punctuation = fields.get("characters") or "", fields.get("punctuations") or ""
    if kind == "VitsCharacters":
        specials = {"pad": pad, "blank": _SPECIALS["blank"]}
        characters += fields.get("phonemes") or ""
        symbols_in_order = [pad, *punctuation, *characters, _SPECIALS["blank"]]
    elif kind in ("IPAPhonemes", "Graphemes"):
        if kind == "IPAPhonemes" and fields.get("phonemes") is not None:
            characters = fields["phonemes"]
        if fields.get("is_sorted", True):
            characters = sorted(set(characters) if fields.get("is_unique", True) else characters)
        elif fields.get("is_unique", True):
            raise SettingError(
                "with is_unique on and is_sorted off, Coqui numbers the symbols differently in "
                "every process; turn is_sorted on or is_unique off"
            )
        specials = {role: fields.get(role) for role in _SPECIALS} | {"pad": pad}
        symbols_in_order = [*filter(None, specials.values()), *characters, *punctuation]
    else:
        raise SettingError(
            f"its characters_class {kind!r} is not IPAPhonemes, Graphemes or VitsCharacters; "
            "pass the model's tokenizer.text_to_ids as the tokenizer"
        )
    ids = {symbol: place for place, symbol in enumerate(symbols_in_order) if symbol}
    # Coqui gives a special symbol that is not set the id after the last.
    named = {role: f"<unset {role}>" for role in used_roles}
    named |= {role: symbol for role, symbol in specials.items() if symbol}
    return Vocabulary(dict.fromkeys(named.values(), len(symbols_in_order)) | ids, **named)


def piper_arguments(config: Any) -> dict[str, Any]:
    with _reading(config, "Piper") as fields:
        if (kind := fields.get("phoneme_type", "espeak")) not in ("espeak", "PhonemeType.ESPEAK"):
            raise SettingError(f"its phoneme_type is {kind!r}; only 'espeak' is supported")
        if fields.get("phoneme_map"):
            raise SettingError(
                "it has a phoneme_map, which piper-tts ignores but older releases apply; "
                "remove it to get piper-tts's ids"
            )
        clusters = {"".join(cluster) for cluster in fields.get("vowel_clusters") or []}
        ids = {}
        for symbol, symbol_ids in fields["phoneme_id_map"].items():
            if len(symbol_ids) != 1:
                raise SettingError(f"it maps {symbol!r} to {len(symbol_ids)} ids instead of one")
            if len(symbol) == 1 or symbol in clusters:
                ids[symbol] = symbol_ids[0]
        return {
            "language": fields["espeak"]["voice"],
            "mode": "piper",
            "row_languages": False,
            "vocabulary": Vocabulary(ids, pad="_", blank="_", bos="^", eos="$"),
            "add_blank": True,
            "add_bos_eos": True,
            "on_unknown": "checkpoint",
        }

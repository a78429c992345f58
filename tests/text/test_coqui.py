"""Against coqui-tts, whose phonemes need the system's espeak-ng program."""

import json

import pytest
from TTS.config import load_config
from TTS.tts.configs.shared_configs import BaseDatasetConfig, CharactersConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.utils.text import cleaners
from TTS.tts.utils.text.phonemizers import ESpeak
from TTS.tts.utils.text.tokenizer import TTSTokenizer

import fastio
from fastio.errors import SettingError
from fastio.text import coqui_cleaners
from tests.text.samples import SENTENCES, common_voice, jumbles, ljspeech, rows_of, tokenize

pytestmark = pytest.mark.filterwarnings("ignore::fastio.errors.FastioWarning")

PHONEMES = {"use_phonemes": True, "phonemizer": "espeak", "phoneme_language": "en"}
FRAGMENTS = [
    *"0123456789,.:-$£¥€&;<(\"'Ié",
    *["e\u0301", " ", " ", " ", "\n", "00", "100", "200", "19", "12:", "05", "1,000", "9" * 20],
    *["am", "PM", "a.m.", "st", "th", "Mr.", "MRS.", "st.", "co.", "drs.", "word"],
]


def theirs(config):
    return TTSTokenizer.init_from_config(config)[0]


@pytest.mark.parametrize("name", sorted(set(coqui_cleaners.NAMES) - {"uroman_cleaners"}))
def test_cleaners(name):
    texts = SENTENCES + jumbles(FRAGMENTS, 3000 if name == "english_cleaners" else 60)
    if name in coqui_cleaners._LEFT_TO_COQUI:
        texts = SENTENCES
    for row, text in enumerate(texts):
        language = ["", "en", "en", "en", "ca", "el", "pt", "fr"][row % 8]
        assert coqui_cleaners.clean(name, text, language) == getattr(cleaners, name)(text, language)


def test_years_and_times():
    years = [str(year) for year in range(990, 3010, 3)] + ["1000", "2000", "2100", "3000"]
    times = [f"{hour}:{minute} x" for hour in range(25) for minute in ("00", "05", "45", "60")]
    for text in years + times:
        assert coqui_cleaners.clean("english_cleaners", text, "") == cleaners.english_cleaners(text)


@pytest.mark.parametrize(
    "characters",
    [
        None,
        {"characters": "zaaeb", "punctuations": ", "},
        {"characters": "zaaeb", "punctuations": ", a", "is_unique": False, "is_sorted": False},
        {"characters": "zaeb", "punctuations": " ", "pad": "", "bos": "?", "blank": "<B>"},
        {
            "characters_class": "TTS.tts.models.vits.VitsCharacters",
            "characters": "zaaeb",
            "punctuations": ", ",
            "phonemes": "ot",
            "pad": "_",
        },
    ],
)
@pytest.mark.parametrize(("add_blank", "ends"), [(True, True), (False, True), (False, False)])
def test_vocabularies(characters, add_blank, ends):
    config = VitsConfig(
        text_cleaner="english_cleaners",
        characters=characters and CharactersConfig(**characters),
        add_blank=add_blank,
        enable_eos_bos_chars=ends,
    )
    ours, peer = fastio.Characters.from_coqui(config, on_unknown="warn"), theirs(config)
    assert rows_of(tokenize(ours, SENTENCES)) == [peer.text_to_ids(text) for text in SENTENCES]
    assert ours.pad_id == peer.characters.pad_id


@pytest.mark.parametrize("language", ["", "en-gb"])
def test_ids_follow_the_datasets_language(language, system_espeak):
    datasets = [BaseDatasetConfig(language=language)]
    config = VitsConfig(text_cleaner="english_cleaners", datasets=datasets, **PHONEMES)
    ours, peer = fastio.Phonemes.from_coqui(config), theirs(config)
    assert rows_of(tokenize(ours, SENTENCES)) == [peer.text_to_ids(t, language) for t in SENTENCES]
    assert ours(SENTENCES[2], language="pt") == peer.text_to_ids(SENTENCES[2], "pt")


def test_a_multilingual_model(system_espeak):
    datasets = [BaseDatasetConfig(language=code, phonemizer="espeak") for code in ("en", "fr-fr")]
    config = VitsConfig(use_phonemes=True, phonemizer="multi_phonemizer", datasets=datasets)
    texts, tags = ["le football, enfin", "water, please"], ["fr-fr", "en"]
    table = tokenize(fastio.Phonemes.from_coqui(config), texts, languages=tags)
    assert rows_of(table) == list(map(theirs(config).text_to_ids, texts, tags))


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("vi", "xin chào"),
        ("fa", "سلام، حال شما چطور است؟ خوبم، ممنون"),
        ("cmn-latn-pinyin", "你好，世界。今天很好！"),
        ("jbo", "mi klama i do klama"),
        ("en-us", "a long line " * 100),
        ("en-us", "first line\n\nsecond – third"),
    ],
)
@pytest.mark.parametrize("punctuation", [True, False])
def test_every_clause_is_as_the_command_line_prints_it(language, text, punctuation, system_espeak):
    ours = fastio.Phonemes(language, mode="coqui", punctuation=punctuation).phonemize([text])
    assert ours == [ESpeak(language, keep_puncs=punctuation).phonemize(text, "")]


def test_intonation_adds_stress_that_the_plain_call_lacks(espeak):
    assert fastio.Phonemes("en-us", espeak=espeak).phonemize(["and,"]) == ["ænd,"]
    assert fastio.Phonemes("en-us", espeak=espeak, mode="coqui").phonemize(["and,"]) == ["ˈænd,"]


def test_words_after_a_lone_leading_mark_are_kept_though_coqui_loses_them():
    assert fastio.Phonemes("en-us", mode="coqui").phonemize(["“and"]) == ["“ˈænd"]


def test_ljspeech_with_a_real_config(data, system_espeak):
    path, texts = data / "configs/coqui_vits_finetune.json", ljspeech(data)[::15]
    ours, peer = fastio.Phonemes.from_coqui(path), theirs(load_config(path))
    assert rows_of(tokenize(ours, texts)) == [peer.text_to_ids(text) for text in texts]
    assert (ours.vocab_size, ours.pad_id) == (peer.characters.num_chars, peer.pad_id)


@pytest.mark.parametrize("locale", ["fa", "zh-CN"])
def test_common_voice(locale, data, system_espeak):
    texts, peer = common_voice(data, locale)[::7], ESpeak(locale.lower())
    ours = fastio.Phonemes(locale, mode="coqui", on_unknown="warn").phonemize(texts)
    for text, phonemes in zip(texts, ours, strict=True):
        expected = peer.phonemize(text, "")
        if expected == ".":  # Coqui has lost the words after a leading mark.
            expected += peer.phonemize(text[1:], "")
        assert phonemes == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "no field 'use_phonemes'"),
        ({"use_phonemes": False}, "Characters.from_coqui"),
        ({**PHONEMES, "phonemizer": "gruut"}, "gruut, not espeak"),
        ({**PHONEMES, "phonemizer": None, "phoneme_language": "be"}, "not espeak"),
        ({**PHONEMES, "phoneme_language": None}, "no language"),
        ({**PHONEMES, "text_cleaner": "mine"}, "no cleaner 'mine'"),
        ({**PHONEMES, "characters": {"characters_class": "my.Symbols"}}, "'Symbols' is not"),
        ({**PHONEMES, "characters": {"is_sorted": False}}, "differently in every process"),
        ({**PHONEMES, "characters": 3}, "wrong type"),
        ([], "JSON object"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(SettingError, match=message):
        fastio.Phonemes.from_coqui(tmp_path / "config.json")

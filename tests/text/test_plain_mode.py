"""Plain mode against the phonemizer package, on the same library."""

import re

import pytest
from phonemizer.backend import EspeakBackend
from phonemizer.backend.espeak.wrapper import EspeakWrapper

import fastio
from fastio.errors import SettingError
from fastio.text.espeak.installation import find_espeak
from tests.text.samples import SENTENCES, common_voice, jumbles, ljspeech

LOCALES = ["hi", "ar", "cs", "de", "es", "fa", "fi", "it", "nl", "pl", "ru", "ta", "tr", "vi"]


@pytest.fixture
def phonemizer(espeak):
    installation = find_espeak(espeak, None)
    EspeakWrapper.set_library(str(installation.library))
    EspeakWrapper.set_data_path(str(installation.data))

    def phonemize(language, texts, punctuation=True, stress=True, language_flags=False):
        return EspeakBackend(
            language,
            preserve_punctuation=punctuation,
            with_stress=stress,
            language_switch="keep-flags" if language_flags else "remove-flags",
        ).phonemize(texts, strip=True)

    yield phonemize
    EspeakWrapper.set_library(None)
    EspeakWrapper.set_data_path(None)


@pytest.mark.parametrize(
    "options", [{}, {"punctuation": False}, {"stress": False}, {"language_flags": True}]
)
@pytest.mark.parametrize("language", ["en-us", "fr-fr"])
def test_options(language, options, espeak, phonemizer):
    words = ["the", "apple", "le football", "les", "amis", "1", "25", "it's", "x-ray", *" " * 8]
    texts = SENTENCES + jumbles([*words, *'.,;:!?"()[]—«»¿-\t'], 400)
    texts = [text for text in texts if text.strip()]
    ours = fastio.Phonemes(language, espeak=espeak, cache=False, **options).phonemize(texts)
    assert ours == phonemizer(language, texts, **options)


def test_every_language_selects_the_same_voice_and_fits_the_vocabulary(espeak, phonemizer):
    text = "7 30 radio"
    languages = set(EspeakBackend.supported_languages())
    # Some builds list these without a dictionary, and would give no phonemes for any text.
    for code in languages & {"fo", "kaa", "ps", "xex"}:
        if not (find_espeak(espeak, None).data / f"{code}_dict").exists():
            languages.remove(code)
            with pytest.raises(SettingError, match=f"no language '{code}'"):
                fastio.Phonemes(code, espeak=espeak)
    assert len(languages) > 100
    tokenizer = fastio.Phonemes(
        "en-us", espeak=espeak, row_languages={code: code for code in languages}, on_unknown="raise"
    )
    wrapper = EspeakWrapper()
    for language in languages:
        wrapper.set_voice(language)
        assert tokenizer._voices.choose(language).identifier == wrapper.voice.identifier
        assert tokenizer(text, language=language)


def test_ljspeech(data, espeak, phonemizer):
    texts = ljspeech(data)
    assert fastio.Phonemes("en-us", espeak=espeak).phonemize(texts) == phonemizer("en-us", texts)


@pytest.mark.parametrize("locale", LOCALES)
def test_common_voice(locale, data, espeak, phonemizer):
    texts = common_voice(data, locale)
    assert fastio.Phonemes(locale, espeak=espeak).phonemize(texts) == phonemizer(locale, texts)


def test_matchas_text(espeak, phonemizer):
    """The second of each pair is what Matcha's `english_cleaners2` hands to phonemizer."""
    pairs = [
        ("Mrs. De Mohrenschildt met Dr. Müller.", "misess de mohrenschildt met doctor muller."),
        ("The FBI “agreed”—in 1963 & later", 'the fbi "agreed"--in 1963 & later'),
        ("It was ( so ) late [sic].", "it was ( so ) late [sic]."),
    ]
    tokenizer = fastio.Phonemes.from_matcha(espeak=espeak)
    theirs = phonemizer("en-us", [cleaned for _, cleaned in pairs])
    expected = [" ".join(re.sub(r"[][()]", "", line).split()) for line in theirs]
    assert [tokenizer.decode(tokenizer(text)) for text, _ in pairs] == expected
    # From matcha-tts 0.0.7.2.
    assert (tokenizer.vocab_size, tokenizer("Hi!")) == (
        178,
        [0, 50, 0, 156, 0, 43, 0, 102, 0, 5, 0],
    )
    assert not tokenizer.unknown_symbols

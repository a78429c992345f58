import hashlib
import pickle
import sys

import pytest

import fastio
from fastio.errors import FastioWarning, MissingDependencyError, SettingError, TextError
from fastio.text.espeak import installation, pool
from tests.text.samples import jumbles, rows_of, tokenize

MODES = ["plain", "coqui", "piper"]


def test_ids_spell_the_phonemes():
    tokenizer = pickle.loads(pickle.dumps(fastio.Phonemes("en-us", add_blank=True)))
    assert tokenizer.phonemize(["Hello, world!"]) == ["həlˈoʊ, wˈɜːld!"]
    assert tokenizer.decode(tokenizer("Hello, world!")) == "həlˈoʊ, wˈɜːld!"


def test_the_default_vocabulary_never_changes():
    ids = fastio.Phonemes("de").vocabulary.ids
    assert list(ids.values()) == list(range(len(ids)))
    assert hashlib.sha256("".join(ids).encode()).hexdigest()[:16] == "b862061e41729860"


@pytest.mark.parametrize("mode", MODES)
def test_no_text_moves_between_rows(mode, espeak):
    tokenizer = fastio.Phonemes("en-us", mode=mode, espeak=espeak)
    phonemes = tokenizer.phonemize(["", "?", "hello", " \n", "world"])
    assert phonemes == ["", "" if mode == "piper" else "?", "həlˈoʊ", "", "wˈɜːld"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("troublemaker", ["\uaa81", "।", "hello..", "\x01B1", "\x01Vde x"])
@pytest.mark.filterwarnings("ignore:symbols outside")
def test_a_text_leaves_no_state_behind(troublemaker, mode, espeak):
    tokenizer = fastio.Phonemes("en-us", mode=mode, espeak=espeak, on_unknown="warn")
    pool.stop_idle_helpers()
    first = tokenizer.phonemize(["a, b, c water-dollar's"])
    pool.stop_idle_helpers()  # A helper remembers recent pieces, which would hide the fault.
    assert tokenizer.phonemize([troublemaker, "a, b, c water-dollar's"])[1:] == first


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore:symbols outside")
def test_the_order_of_rows_does_not_matter(mode, espeak):
    texts = jumbles(["of", "dollar", "25", *"ꪁกД中।é.,?'-   "], 200, longest=5)
    tokenizer = fastio.Phonemes("en-us", mode=mode, espeak=espeak, cache=False, on_unknown="warn")
    forwards = tokenizer.phonemize(texts)
    pool.stop_idle_helpers()
    assert tokenizer.phonemize(texts[::-1])[::-1] == forwards


@pytest.mark.parametrize("mode", MODES)
def test_text_is_never_an_option_markup_or_phoneme_input(mode, espeak):
    texts = ["--version", "<speak>go</speak>", "[[h@loU]]", "\x02h@loU]]", "one\0two"]
    option, markup, *raw, cut = fastio.Phonemes("en-us", mode=mode, espeak=espeak).phonemize(texts)
    assert "vˈɜːʒən" in option
    assert "spˈiːk" in markup
    assert all("ˈeɪtʃ" in phonemes for phonemes in raw)
    assert cut == "wˈʌn tˈuː"


@pytest.mark.parametrize(
    ("row_languages", "tag", "voice"),
    [
        *[(True, tag, "en-us") for tag in (None, "", "en", "en-GB", "en_US", "English")],
        *[(True, tag, "de") for tag in ("de", "de-AT", "German")],
        (True, "pt_BR", "pt-br"),
        (True, "zh-HK", "yue"),
        (False, "de", "en-us"),
        ({"en-GB": "en-gb"}, "en-GB", "en-gb"),
        ({"en-GB": "en-gb"}, "de", "de"),
    ],
)
def test_a_tag_selects_a_voice_only_for_another_language(row_languages, tag, voice):
    tokenizer, text = fastio.Phonemes("en-us", row_languages=row_languages), "water 37"
    assert tokenizer(text, language=tag) == fastio.Phonemes(voice)(text)
    assert (voice == "en-us") == (tokenizer(text, language=tag) == tokenizer(text))


@pytest.mark.filterwarnings("error")
def test_a_multilingual_corpus():
    tags = ["en", "es", "klingon!", "en", "hi"]
    table = tokenize(fastio.Phonemes("en-us"), ["37"] * 5, languages=tags, on_error="skip")
    english, spanish, hindi = (fastio.Phonemes(code)("37") for code in ("en-us", "es", "hi"))
    assert rows_of(table) == [english, spanish, [], english, hindi]
    assert "no voice for its language 'klingon!'" in table.errors[2]


def test_a_corpus_that_replaces_the_language_throughout_is_reported():
    with pytest.warns(FastioWarning, match="no row is read as 'hi'.*select mr"):
        tokenize(fastio.Phonemes("hi"), ["1", "2"], languages=["mr", "mr"])


def test_unknown_phonemes_are_counted_or_raise():
    tokenizer = fastio.Phonemes("en-us", vocabulary="həloʊ", on_unknown="warn")
    with pytest.warns(FastioWarning, match="U\\+02C8"):
        assert tokenizer("hello") == [0, 1, 2, 3, 4]
    assert tokenizer.unknown_symbols == {"ˈ": 1}
    with pytest.raises(TextError, match=r"'hello'.*U\+02C8"):
        fastio.Phonemes("en-us", vocabulary="həloʊ", on_unknown="raise")("hello")


def test_a_text_that_espeak_passes_over_is_not_lost_in_silence():
    with pytest.warns(FastioWarning, match="U\\+AA81"):
        table = tokenize(fastio.Phonemes("en-us", on_unknown="warn"), ["a", "\uaa81\uaa81!", "?"])
    assert table.unknown_symbols == {"\uaa81": 2}


@pytest.mark.parametrize("texts", [["a", None], ["a", "\udce9"]])
def test_phonemize_names_a_bad_text(texts):
    with pytest.raises(TextError, match="text 1"):
        fastio.Phonemes("en-us").phonemize(texts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "english"}, "did you mean en-gb"),
        ({"language": "../gmw/en"}, "no language"),
        ({"language": None}, "no language"),
        ({"mode": "cli"}, "mode must be"),
        ({"stress": "no"}, "stress must be"),
        ({"row_languages": {"x": "nothing"}}, "no language 'nothing'"),
        ({"row_languages": ["de"]}, "row_languages must be"),
        ({"espeak": "pip"}, "espeak must be"),
        ({"espeak_data": "no-such-folder"}, "no espeak-ng data"),
        ({"cache": None}, "cache must be"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        fastio.Phonemes(**{"language": "en-us", **options})


def test_without_the_systems_espeak_the_loaders_serves_or_the_command_is_given(monkeypatch):
    monkeypatch.setattr(installation, "_system_folders", list)
    assert (
        fastio.Phonemes("de").espeak_version
        == fastio.Phonemes("de", espeak="loader").espeak_version
    )
    with pytest.raises(MissingDependencyError, match="apt install espeak-ng"):
        fastio.Phonemes("de", espeak="system")
    monkeypatch.setitem(sys.modules, "espeakng_loader", None)
    with pytest.raises(MissingDependencyError, match="pip install espeakng-loader"):
        fastio.Phonemes("de")


def test_the_systems_espeak_comes_first(system_espeak):
    assert fastio.Phonemes("de")._installation == installation.find_espeak("system", None)

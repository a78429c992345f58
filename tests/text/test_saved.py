import json
import shutil
from pathlib import Path

import pytest

import fastio
from fastio.errors import SettingError, TextError
from fastio.text import Tokenizer, Vocabulary
from fastio.text.espeak.installation import find_espeak

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "make",
    [
        lambda: fastio.Characters(cleaner="english", add_blank=True),
        lambda: fastio.Characters(Vocabulary("the cas,_", pad="_")),
        lambda: fastio.Phonemes("de", mode="coqui", stress=False, row_languages={"x": "es"}),
        lambda: fastio.Phonemes("en-us", espeak="piper", mode="piper", add_bos_eos=True),
        lambda: fastio.Characters(["the", "cat", "sat"], separator=" "),
        lambda: fastio.Phonemes.from_matcha(cleaner="basic"),
        lambda: fastio.SentencePiece(FIXTURES / "pieces.model", add_bos_eos=True),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_loaded_tokenizer_gives_the_same_ids(make, tmp_path):
    tokenizer = make()
    tokenizer.save(tmp_path / "tokenizer.json")
    loaded = type(tokenizer).load(tmp_path / "tokenizer.json")
    assert loaded("the cat sat") == tokenizer("the cat sat")
    assert (loaded.pad_id, loaded._settings()) == (tokenizer.pad_id, tokenizer._settings())


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("characters", "Ab", [2, 1, 5, 1, 6, 1, 3]),
        ("phonemes", "hello", [0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0]),
        ("sentencepiece", "the cat", [7, 11]),
    ],
)
def test_version_1_opens(name, text, ids):
    assert Tokenizer.load(FIXTURES / f"{name}-v1.json")(text) == ids


def test_version_2_opens():
    tokenizer = Tokenizer.load(FIXTURES / "characters-v2.json")
    assert tokenizer("ba") == [1, 0]
    with pytest.raises(TextError, match="from_corpus"):
        tokenizer("abc")


@pytest.mark.filterwarnings("ignore:symbols outside")
def test_version_1_drops_what_it_did_but_never_most_of_a_row(tmp_path):
    tokenizer = Tokenizer.load(FIXTURES / "characters-v1.json")
    assert tokenizer("Abé") == tokenizer("Ab")
    with pytest.raises(TextError, match="most of it"):
        tokenizer("привет a")
    fastio.Characters(on_unknown="warn").save(tmp_path / "chosen.json")
    assert Tokenizer.load(tmp_path / "chosen.json")("привет a") == [4, 5]


def test_a_cleaner_function_must_be_given_again(tmp_path):
    fastio.Characters("AB", cleaner=str.upper).save(tmp_path / "tokenizer.json")
    with pytest.raises(SettingError, match="pass that to load as cleaner="):
        Tokenizer.load(tmp_path / "tokenizer.json")
    assert Tokenizer.load(tmp_path / "tokenizer.json", cleaner=str.upper)("ba") == [1, 0]


def test_version_3_opens():
    assert Tokenizer.load(FIXTURES / "characters-v3.json")("ian g") == [0, 1]
    assert Tokenizer.load(FIXTURES / "phonemes-v3.json")("hello") == [0, 1, 2, 3, 4]


def edited(folder, name="phonemes-v1.json", **settings):
    document = json.loads((FIXTURES / name).read_bytes())
    document["settings"] |= {"espeak_fingerprint": "other", **settings}
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder / "tokenizer.json"


def test_another_version_of_espeak_is_refused_unless_allowed_or_unused(tmp_path):
    path = edited(tmp_path, espeak_version="1.49")
    with pytest.raises(SettingError, match=r"saved with espeak-ng '1\.49'.*allow_other_espeak"):
        Tokenizer.load(path)
    assert Tokenizer.load(path, allow_other_espeak=True).espeak_version != "1.49"
    assert Tokenizer.load(path, phonemized=True)("h") == [0, 1, 0]


@pytest.mark.parametrize("name", ["phonemes-v1.json", "phonemes-v3.json"])
def test_another_build_of_the_same_espeak_is_accepted(tmp_path, name):
    assert Tokenizer.load(edited(tmp_path, name)).espeak_version == "1.52.0"


def test_the_espeak_that_was_saved_is_found_among_those_installed(tmp_path):
    path = edited(tmp_path, "phonemes-v3.json", espeak="piper")
    assert Tokenizer.load(path)._installation == find_espeak("loader", None)
    with pytest.raises(SettingError, match="other phonemes"):
        Tokenizer.load(path, espeak="piper")


def test_a_dictionary_of_ones_own_must_be_given_again(tmp_path):
    data = shutil.copytree(find_espeak("loader", None).data, tmp_path / "espeak-ng-data")
    shutil.copy(data / "de_dict", data / "nl_dict")
    own = fastio.Phonemes("nl", espeak="loader", espeak_data=data)
    own.save(tmp_path / "tokenizer.json")
    with pytest.raises(SettingError, match=r"has other dictionaries.*espeak_data="):
        Tokenizer.load(tmp_path / "tokenizer.json")
    assert (
        Tokenizer.load(tmp_path / "tokenizer.json", espeak_data=data)._settings() == own._settings()
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 4', "upgrade fastio"),
        ("fastio-tokenizer", "other", "not a tokenizer"),
        ('"Phonemes"', '"Characters"', "not a Phonemes"),
        ('"vocabulary"', '"words"', "lacks 'vocabulary'"),
        ('"mode"', '"fashion"', "fashion"),
        ('"espeak": "loader"', '"espeak": "./library.so"', "espeak must be one of"),
        ("}\n", "", "not valid JSON"),
    ],
)
def test_a_bad_file_is_named(old, new, message, tmp_path):
    text = (FIXTURES / "phonemes-v1.json").read_text("utf-8")
    (tmp_path / "bad.json").write_text(text.replace(old, new), "utf-8")
    with pytest.raises(SettingError, match=rf"bad\.json.*{message}"):
        fastio.Phonemes.load(tmp_path / "bad.json")


def test_saving_where_no_folder_is_names_the_path(tmp_path):
    with pytest.raises(SettingError, match="absent"):
        fastio.Characters().save(tmp_path / "absent/tokenizer.json")
    (tmp_path / "file").touch()
    with pytest.raises(SettingError, match="Not a directory"):
        fastio.Characters().save(tmp_path / "file/tokenizer.json")

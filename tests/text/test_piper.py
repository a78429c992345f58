"""Against piper-tts."""

import pytest
from piper import PiperConfig, PiperVoice
from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP

import fastio
from fastio.errors import SettingError
from tests.text.samples import SENTENCES, common_voice, ljspeech, rows_of, tokenize

pytestmark = pytest.mark.filterwarnings("ignore::fastio.errors.FastioWarning")

TEXTS = [*SENTENCES, 'One. Two! "Three?" Four: five; at 1 p.m., six."', "wait... go", "a。b，c"]


def config_of(voice="en", **fields):
    return {
        "num_symbols": 256,
        "num_speakers": 1,
        "audio": {"sample_rate": 22050},
        "espeak": {"voice": voice},
        "phoneme_id_map": DEFAULT_PHONEME_ID_MAP,
        **fields,
    }


def assert_same_ids(config, texts):
    voice = PiperVoice(session=None, config=PiperConfig.from_dict(config))
    theirs = [
        [id_ for sentence in voice.phonemize(text) for id_ in voice.phonemes_to_ids(sentence)]
        for text in texts
    ]
    assert rows_of(tokenize(fastio.Phonemes.from_piper(config), texts)) == theirs


@pytest.mark.parametrize("voice", ["en", "en-us", "de", "fr"])
def test_ids(voice):
    assert_same_ids(config_of(voice), [*TEXTS, "le football, ich nicht"])


def test_vowel_clusters():
    ids = {**DEFAULT_PHONEME_ID_MAP, "aɪ": [200], "eɪ": [201]}
    assert_same_ids(config_of(phoneme_id_map=ids, vowel_clusters=[["a", "ɪ"]]), ["I say, my day"])


def test_real_sentences(data):
    assert_same_ids(config_of(), ljspeech(data))
    assert_same_ids(config_of("hi"), common_voice(data, "hi"))


def test_other_builds_give_the_same_punctuation_and_sentences(espeak):
    def skeletons(source):
        phonemes = fastio.Phonemes("en-us", mode="piper", espeak=source).phonemize(TEXTS)
        return [[mark for mark in each if mark in ".,:;?!\n"] for each in phonemes]

    assert skeletons(espeak) == skeletons("piper")


def test_an_unknown_phoneme_fails_its_whole_row_and_no_other():
    ids = {symbol: id_ for symbol, id_ in DEFAULT_PHONEME_ID_MAP.items() if symbol != "z"}
    tokenizer = fastio.Phonemes.from_piper(config_of(phoneme_id_map=ids), on_unknown="raise")
    table = tokenize(tokenizer, ["Go. Go.", "Go. Zoo. Go.", "Go."], on_error="skip")
    assert rows_of(table) == [tokenizer("Go.") * 2, [], tokenizer("Go.")]
    assert list(table.errors) == [1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"phoneme_type": "pinyin"}, "phoneme_type"),
        ({"phoneme_map": {"a": ["b"]}}, "phoneme_map"),
        ({"phoneme_id_map": {"a": [1, 2]}}, "2 ids"),
        ({"espeak": {}}, "no field 'voice'"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(fields, message):
    with pytest.raises(SettingError, match=message):
        fastio.Phonemes.from_piper(config_of(**fields))

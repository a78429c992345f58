"""No tokenizer quietly erases words, or reads them in another language."""

import json
from pathlib import Path

import pytest
import transformers

import fastio
from fastio.errors import FastioWarning, SettingError, TextError
from fastio.text import Tokenizer, Vocabulary
from fastio.text.identity import identity_of, identity_of_file
from fastio.text.table import find_losses
from tests.text.samples import common_voice, rows_of, tokenize

FIXTURES = Path(__file__).parent / "fixtures"
HINDI = "यह मेरा घर है"
COQUI = {"use_phonemes": False, "text_cleaner": "basic_cleaners"}
F5_SYMBOLS = [" ", *"!,-.Aadehlmorwz", "de", "hao3", "ma", "me", "ni2", "zhong1", "é", "न", "म"]


@pytest.mark.parametrize("text", [HINDI, "привет", "a café", "cafe\u0301", "room ٣", "x²"])
def test_losing_a_letter_or_digit_is_an_error_that_names_from_corpus(text):
    with pytest.raises(TextError, match=r"from_corpus.*on_unknown="):
        fastio.Characters(fastio.Characters().vocabulary)(text)
    with pytest.warns(FastioWarning):
        fastio.Characters(on_unknown="warn")(text)


def test_other_symbols_are_dropped_and_counted():
    with pytest.warns(FastioWarning):
        table = tokenize(fastio.Characters(), ["a — b ❤\ufe0f", "é —"], on_error="skip")
    assert table.unknown_symbols == {"—": 1, "❤": 1, "\ufe0f": 1}
    assert list(table.errors) == [1]


@pytest.mark.filterwarnings("ignore:symbols outside")
def test_a_checkpoints_tokenizer_drops_some_letters_but_never_most(tmp_path):
    (tmp_path / "vocab.json").write_text(
        json.dumps({symbol: id_ for id_, symbol in enumerate(["a", "<unk>", "<pad>", *"| cthe"])})
    )
    for tokenizer in (
        fastio.Characters.from_coqui(COQUI),
        fastio.SentencePiece(FIXTURES / "pieces.model"),
        transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")),
        transformers.VitsTokenizer(str(tmp_path / "vocab.json"), phonemize=False),
    ):
        texts = ["the cat é", HINDI, "", "cat " + HINDI, "?"]
        errors = tokenize(tokenizer, texts, on_error="skip").errors
        assert list(errors) == [1, 3] and "most of it" in errors[1]


def test_a_function_that_gives_nothing_for_words_is_refused():
    with pytest.raises(TextError, match="line 2"):
        tokenize(lambda text: list(text.encode("ascii", "ignore").strip()), ["?", HINDI])


def test_from_corpus():
    corpus = fastio.Corpus.from_records({"path": __file__, "text": text} for text in ("Ba", "है a"))
    tokenizer = fastio.Characters.from_corpus(corpus, add_bos_eos=True)
    assert list(tokenizer.vocabulary.ids)[4:] == [" ", "B", "a", "ह", "ै"]
    assert tokenizer("Ba है") == [2, 5, 6, 4, 7, 8, 3]
    assert fastio.Characters.from_corpus(corpus, cleaner="basic")("BA") == [6, 5]


@pytest.mark.parametrize(
    ("language", "text", "remedy"),
    [
        ("en-us", "həlˈoʊ wˈɜːld", "phonemized=True"),
        ("en-us", "ðə kæt", "phonemized=True"),
        ("en-us", HINDI, "another language"),
        ("ru", "this row is in English", "another language"),
        ("hi", "this row is in English है", "another language"),
        ("en-us", "he said привет to me", "cannot read 'п'"),
        ("en-us", "ｗｉｄｅ", "cannot read"),
        ("ja", "私は学生です", "cannot read '私'"),
        ("ko", "안녕 學生", "cannot read '學'"),
    ],
)
def test_a_misread_row_is_refused_also_from_a_warm_cache(language, text, remedy, tmp_path):
    with pytest.warns(FastioWarning):
        tokenize(fastio.Phonemes(language, cache=tmp_path, on_unknown="warn"), [text])
    tokenizer = fastio.Phonemes(language, cache=tmp_path)
    for read in (lambda: tokenize(tokenizer, [text]), lambda: tokenizer.phonemize([text])):
        with pytest.raises(TextError, match=remedy):
            read()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("hi", "मेरा computer खराब है"),
        ("fr-fr", "le football"),
        ("ru", "OK"),
        ("en-us", "she said नमस्ते, and π is Müller's"),
        ("ja", "コーヒーです"),
        ("az", "gözəl"),
        ("sr", "добар dan"),
        ("vi", "Việt Nam"),
        ("cmn-latn-pinyin", "我用 iPhone ni3 hao3"),
    ],
)
def test_a_few_foreign_words_are_fine(language, text):
    assert fastio.Phonemes(language)(text)


def test_the_checks_see_the_cleaned_text():
    assert fastio.Phonemes("en-us", cleaner=lambda text: "privet")("привет")
    assert fastio.Phonemes("en-us", cleaner="basic")("5 \u212a")  # The Kelvin sign becomes a k.
    with pytest.raises(TextError):
        fastio.Phonemes("en-us", cleaner=lambda text: "привет")("hello")


def test_mandarin_is_never_read_as_english(espeak):
    tokenizer = fastio.Phonemes("cmn", espeak=espeak, language_flags=True)
    if tokenizer.espeak_version.startswith("1.51"):
        with pytest.raises(TextError, match="cmn-latn-pinyin"):
            tokenizer("你好")
        tokenizer = fastio.Phonemes("cmn-latn-pinyin", espeak=espeak, language_flags=True)
    assert "χˈɑu" in tokenizer.decode(tokenizer("你好", language="zh-CN"))


def test_ipa_transcripts_can_be_taken_as_phonemes(sent_to_espeak, tmp_path):
    fastio.Phonemes("en-us", phonemized=True, add_blank=True).save(tmp_path / "saved.json")
    ids = rows_of(tokenize(Tokenizer.load(tmp_path / "saved.json"), ["həlˈoʊ, wˈɜːld!"]))
    assert not sent_to_espeak
    assert ids == [fastio.Phonemes("en-us", add_blank=True)("Hello, world!")]


@pytest.mark.parametrize("mode", ["plain", "coqui", "piper"])
def test_vanishing_punctuation_is_counted_also_from_a_warm_cache(mode, tmp_path):
    tokenizer = fastio.Phonemes("hi", mode=mode, cache=tmp_path)
    for _ in range(2):
        with pytest.warns(FastioWarning, match="U\\+0964"):
            table = tokenize(tokenizer, ["घर है। हाँ।", "你好，好。"], languages=["hi", "yue"])
        assert table.unknown_symbols == {"।": 2, "，": 1, "。": 1}
    assert not tokenize(fastio.Phonemes("hi", punctuation=False), ["है।"]).unknown_symbols


@pytest.mark.parametrize("locale", ["ar", "el", "hi", "ka", "pl", "ru", "ta", "tt", "vi", "zh-HK"])
def test_real_sentences_pass_in_their_own_language(data, locale):
    texts = common_voice(data, locale)[:40]
    losses = find_losses(fastio.Phonemes("de"), [*texts, "ja"], [locale] * 40 + [""])
    assert not [loss.error for loss in losses.values() if loss.error]


@pytest.mark.filterwarnings("error")
def test_find_losses_reports_each_row():
    losses = find_losses(fastio.Characters(), ["a", "a—é", "—", None])
    assert {row: (loss.symbols, bool(loss.error)) for row, loss in losses.items()} == {
        1: (["—", "é"], True),
        2: (["—"], False),
        3: ([], True),
    }


def test_a_path_is_not_an_alphabet(tmp_path):
    (tmp_path / "symbols").touch()
    for path in ("vocab.txt", "a/Vocab.JSON", tmp_path / "absent", str(tmp_path / "symbols")):
        with pytest.raises(SettingError, match="from_file"):
            fastio.Characters(path)
    with pytest.raises(SettingError, match="from_file"):
        fastio.Phonemes("de", vocabulary="tokens.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.txt", " \r\n#\r\né\r\n\r\n"),
        ("vocab.txt", " \n#  \né\t\n   \n"),
        ("tokens.txt", "é 2\n  0\n# 1"),
        ("vocab.json", '{"é": 2, " ": 0, "#": 1}'),
        ("vocab.json", '[" ", "#", "é"]'),
    ],
)
def test_from_file(name, content, encoding, tmp_path):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert fastio.Characters.from_file(tmp_path / name)("é #") == [2, 0, 1]


@pytest.mark.parametrize("content", ["a\n\nb", "# A comment\na", "a 5\nb 5", "a\na", ""])
def test_a_file_whose_ids_are_in_doubt_is_refused(content, tmp_path):
    (tmp_path / "vocab.txt").write_text(content)
    with pytest.raises(SettingError, match=r"vocab\.txt"):
        fastio.Characters.from_file(tmp_path / "vocab.txt")


@pytest.mark.filterwarnings("ignore:symbols outside")
@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("made me", "made me"),
        ("hello;world", "hello, world"),
        ("你好", [" ", "ni2", " ", "hao3"]),
        ("hello नम x", "hello नम  "),
    ],
)
def test_f5s_ids(text, symbols, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(F5_SYMBOLS) + "\n", "utf-8")
    fastio.Characters.from_f5(tmp_path / "vocab.txt").save(tmp_path / "saved.json")
    tokenizer = fastio.Characters.load(tmp_path / "saved.json")
    assert (tokenizer(text), tokenizer.pad_id) == (list(map(F5_SYMBOLS.index, symbols)), -1)
    with pytest.raises(SettingError, match="from_f5"):
        fastio.Characters(F5_SYMBOLS)
    assert len(fastio.Characters(Vocabulary(F5_SYMBOLS))("made")) == 2


def test_identities_are_equal_if_ids_mean_the_same(tmp_path):
    pieces = fastio.SentencePiece(FIXTURES / "pieces.model")
    assert fastio.Phonemes("de").identity == fastio.Phonemes("hi", stress=False).identity
    assert fastio.Characters("ab").identity == identity_of(fastio.Characters({"b": 1, "a": 0}))
    others = [fastio.Characters("ab"), fastio.Characters("ba"), fastio.Phonemes("de"), pieces]
    assert len({each.identity for each in others}) == 4
    assert identity_of_file(FIXTURES / "sentencepiece-v1.json") == pieces.identity
    assert identity_of_file(FIXTURES / "characters-v1.json") == fastio.Characters().identity
    assert identity_of(len) is identity_of_file(tmp_path / "absent.json") is None

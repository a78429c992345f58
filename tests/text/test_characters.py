import pytest

import fastio
from fastio.errors import FastioWarning, SettingError, TextError
from fastio.text import Vocabulary
from tests.text.samples import rows_of, tokenize


def test_the_default_vocabulary_is_as_documented():
    tokenizer = fastio.Characters()
    assert tokenizer("A z'09!?") == [5, 4, 30, 31, 32, 41, 42, 51]
    assert (tokenizer.pad_id, tokenizer.vocab_size) == (0, 52)
    assert tokenizer.decode(range(52)) == " abcdefghijklmnopqrstuvwxyz'0123456789!\"(),-.:;?"


@pytest.mark.parametrize(
    ("add_blank", "add_bos_eos", "expected"),
    [
        (True, False, [[1, 5, 1, 6, 1], [1], [1, 7, 1]]),
        (False, True, [[2, 5, 6, 3], [2, 3], [2, 7, 3]]),
        (True, True, [[2, 1, 5, 1, 6, 1, 3], [2, 1, 3], [2, 1, 7, 1, 3]]),
    ],
)
def test_blanks_and_ends(add_blank, add_bos_eos, expected):
    tokenizer = fastio.Characters(add_blank=add_blank, add_bos_eos=add_bos_eos)
    assert rows_of(tokenize(tokenizer, ["ab", "", "c"])) == expected
    assert tokenizer.decode(expected[0]) == "ab"


def test_the_callers_vocabulary_keeps_its_ids_and_its_capitals():
    assert fastio.Characters("Aa ")("a  A") == [1, 2, 2, 0]
    assert fastio.Characters({"a": 70_000})("a") == [70_000]


def test_longer_symbols_match_first_but_special_ones_never():
    vocabulary = Vocabulary(["<e>", "c", "h", "ch", "chh", "<", "e", ">"], eos="<e>")
    assert fastio.Characters(vocabulary)("chhchc<e>") == [4, 3, 1, 5, 6, 7]


def test_each_unknown_symbol_warns_once_and_is_always_counted():
    tokenizer = fastio.Characters(on_unknown="warn")
    with pytest.warns(FastioWarning) as caught:
        assert [tokenizer("aé"), tokenizer("éé")] == [[5], []]
    assert (len(caught), tokenizer.unknown_symbols) == (1, {"é": 3})


def test_a_deepspeech_alphabet(tmp_path):
    (tmp_path / "alphabet.txt").write_bytes(
        "\ufeff# A comment\r\n \r\na\r\n\r\n\\#\r\nक\r\n".encode()
    )
    tokenizer = fastio.Characters.from_alphabet(tmp_path / "alphabet.txt")
    assert (tokenizer("a #क"), tokenizer.vocab_size) == ([1, 0, 2, 3], 4)
    with pytest.raises(TextError, match="'A'"):
        tokenizer("A")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a\nb\na\n", "line 3"), (b"# none\n", "no labels"), (b"\xff", "utf-8")],
)
def test_a_bad_alphabet_is_refused(content, message, tmp_path):
    (tmp_path / "alphabet.txt").write_bytes(content)
    with pytest.raises(SettingError, match=message):
        fastio.Characters.from_alphabet(tmp_path / "alphabet.txt")


@pytest.mark.parametrize(
    "make",
    [
        lambda: fastio.Characters(""),
        lambda: fastio.Characters({"a", "b"}),
        lambda: fastio.Characters({"a": -1}),
        lambda: fastio.Characters("ab", add_blank=True),
        lambda: fastio.Characters(cleaner="german"),
        lambda: fastio.Characters(on_unknown="ignore"),
        lambda: fastio.Characters().decode([52]),
        lambda: Vocabulary("ab", pad="_"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(SettingError):
        make()


@pytest.mark.parametrize("cleaner", [lambda text: {"a": "b"}[text], {"a": "b"}.get])
def test_a_failing_cleaner_costs_only_its_row(cleaner):
    table = tokenize(fastio.Characters(cleaner=cleaner), ["x", "a"], on_error="skip")
    assert rows_of(table) == [[], [6]]
    assert "the cleaner failed" in table.errors[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Smith &  Mrs. Jones", "mister smith and missus jones"),
        ("In 1984, 1905, 1900", "in nineteen eighty-four, nineteen oh five, nineteen hundred"),
        ("2000 2007 2024", "two thousand two thousand seven twenty twenty-four"),
        ("1,984 men", "one thousand nine hundred eighty-four men"),
        ("1,2,3", "one,two,three"),
        ("3.05 or -4 or 5-6", "three point zero five or minus four or five-six"),
        ("the 21st, 50%", "the twenty-first, fifty percent"),
        ("the 1990s and 80s", "the nineteen nineties and eighties"),
        ("$1.5 €1 £0.01", "one dollar fifty cents one euro one penny"),
        ("$2.5 million, $0", "two point five million dollars, zero dollars"),
        ("$1984", "one thousand nine hundred eighty-four dollars"),
        ("3:05 p.m. or 12:00 sharp", "three oh five p m or twelve o'clock sharp"),
        ("9:00am, 17:45", "nine a m, seventeen forty-five"),
        ("mp3s", "mp threes"),
        ("agent 007", "agent zero zero seven"),
        ("1" * 40, " ".join(["one"] * 40)),
    ],
)
def test_the_english_cleaner(text, expected):
    tokenizer = fastio.Characters(cleaner="english", on_unknown="raise")
    assert tokenizer.decode(tokenizer(text)) == expected


def test_with_a_separator_a_symbol_is_known_whole_or_not_at_all():
    phones = ["ian", "g", "x", ",", "<eos>"]
    assert fastio.Characters(phones)("xiang") == [2, 0, 1]
    tokenizer = fastio.Characters(Vocabulary(phones, eos="<eos>"), separator=" ")
    assert tokenizer(" x  ian\tg ,\n") == [2, 0, 1, 3]
    assert tokenizer.decode([2, 0, 4]) == "x ian"
    for symbol in ("iang", "<eos>"):
        with pytest.raises(TextError, match=f"'{symbol}' is not in the vocabulary"):
            tokenizer(f"x {symbol}")
    with pytest.raises(TextError, match="'ab' is not in the vocabulary"):
        fastio.Characters("ab", separator=" ")("a ab")
    assert fastio.Characters(["a b", " ", "c"], separator="|")("a b| |c|") == [0, 1, 2]
    with pytest.raises(SettingError, match="non-empty"):
        fastio.Characters(separator="")


def test_a_corpus_gives_the_symbols_between_its_separators():
    corpus = fastio.Corpus.from_records(
        [{"path": f"{n}.wav", "text": text} for n, text in enumerate(["x iang", "n i"])]
    )
    tokenizer = fastio.Characters.from_corpus(corpus, separator=" ", add_blank=True)
    assert list(tokenizer.vocabulary.ids)[4:] == ["i", "iang", "n", "x"]
    assert tokenizer("x i") == [1, 7, 1, 4, 1]
    assert tokenizer("") == [1]

"""Lists without a header are read rightly or refused, and a refusal says what to pass."""

import ast
import random
import re
import zipfile
from collections import Counter

import numpy as np
import pytest

from fastio import Corpus
from fastio.errors import CorpusError
from tests.corpus.helpers import RATE, encoded, heard, samples, write, write_clip

TEXTS = ["Hello there, friend.", "Bring the lamp", "Is it raining?", "We left at noon."] * 2
NAMES = ["ann", "bob"] * 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    for number in range(8):
        write_clip(folder / f"u{number}.wav", seed=number)
    return folder


def listed(folder, line, texts=TEXTS, names=NAMES):
    rows = enumerate(zip(texts, names, strict=True))
    lines = [line.format(n=n, text=text, name=name, k=n % 2 + 7) for n, (text, name) in rows]
    return write(folder / "list.txt", "\n".join(lines) + "\n")


def offered(error):
    """The arguments that a refusal shows, each with the rest of its line."""
    found = re.findall(r"^  columns=(\{.*?\}) reads (.*)$", str(error), re.M)
    return [(ast.literal_eval(columns), shown) for columns, shown in found]


@pytest.mark.parametrize(
    ("line", "speakers", "language"),
    [
        ("u{n}.wav|{text}|{k}|2", ["7", "8"] * 4, None),
        ("u{n}.wav|{text}|{name}|happy", NAMES, None),
        ("u{n}.wav|{name}|Sad|{text}", NAMES, None),
        ("u{n}.wav||EN|{text}", None, "EN"),
        ("u{n}.wav|{text}|{name}|other|0.3", NAMES, None),
        ("u{n}.wav|{text}|{name}|reading|1.{n}5", NAMES, None),
        ("u{n}|{text}|{text}|{name}|eng", NAMES, "eng"),
        ("u{n}.wav|{k}|{text}|_", ["7", "8"] * 4, None),
        ("u{n}.wav|{name}|ZH|{text}|_ h e _|0 1 1 0|1 2 1", NAMES, "ZH"),
        ("u{n}.wav|pitch/u{n}.pt|{text}|{k}", ["7", "8"] * 4, None),
        ("u{n}.wav|{text}|{text}|2.{n}5", None, None),
        ("u{n}.wav|{text}|4800{n}", None, None),
        ("u{n}|u{n}.wav|{text}", None, None),
        ("{name}\tu{n}.wav\t{text}", NAMES, None),
        ("u{n} {text}", None, None),
        ("{name}|{text}|u{n}.wav", NAMES, None),
        ("u{n}.wav   {text}  ", None, None),
        ('"u{n}|{text}"', None, None),
        ('"u{n}\t{name}\t{text}"', NAMES, None),
        ('"u{n} {text}"', None, None),
    ],
)
def test_known_layouts(folder, line, speakers, language):
    corpus = Corpus(listed(folder, line))
    assert (corpus.texts, corpus.speakers, corpus[0].language) == (TEXTS, speakers, language)
    assert [row.path for row in corpus] == [str(folder / f"u{n}.wav") for n in range(8)]


def test_a_spreadsheet_quotes_only_some_rows_of_its_one_column(folder):
    path = write(folder / "list.txt", 'u0|Plain words\n"u1|Well, hello."\n"u2|Say ""no"" now"\n')
    assert Corpus(path).texts == ["Plain words", "Well, hello.", 'Say "no" now']


def test_normalised_text_is_taken_where_numbers_were_written_out(folder):
    path = write(folder / "list.txt", "u0|It cost $25.|It cost twenty-five dollars.\n")
    assert Corpus(path).texts == ["It cost twenty-five dollars."]


@pytest.mark.parametrize("names", ["ann bob cy di", "Ann_1 B.B 小明 D", "Ann Lee,Bo Ray,Cy,Di Wu"])
@pytest.mark.parametrize(
    "texts", [TEXTS, TEXTS[:2] * 4, ["今天的天气真好啊", "我们中午就出发了"] * 4]
)
def test_a_few_rows_of_many_speakers(folder, names, texts):
    names = names.split("," if "," in names else " ") * 2
    corpus = Corpus(listed(folder, "u{n}|{name}|{text}", texts, names))
    assert (corpus.texts, corpus.speakers) == (texts, names)


@pytest.mark.parametrize(
    ("line", "right"),
    [
        ("u{n}.wav|{name}|{text}|a note", {"path": 0, "text": 2, "speaker": 1}),
        ("u{n}.wav|{text}|a note", {"path": 0, "text": 1}),
        ("u{n}.wav|{text}|Recorded in the kitchen, take {n}.", {"path": 0, "text": 1}),
        ("u{n}.wav|{text}|studio|{name}", {"path": 0, "text": 1, "speaker": 3}),
        ("u{n}.wav|{text}|en", {"path": 0, "text": 1, "language": 2}),
        ("u{n}.wav|{k}|3|{text}", {"path": 0, "text": 3, "speaker": 1}),
        ("u{n}.wav|{text}|u0.wav", {"path": 0, "text": 1}),
        ("u{n}.wav|0.05|0.2|{text}", {"path": 0, "text": 3, "offset": 1, "end": 2}),
        ("u0.wav|{text}|{n}|1{n}", {"path": 0, "text": 1, "offset": 2, "end": 3}),
        ("{text}|{text}|u{n}", {"path": 2, "text": 1}),
        ("u{n}.wav 0.25 {text}", {"path": 0, "text": 2}),
        ("u{n}.wav = {text}", {"path": 0, "text": 2}),
        ("u{n}.wav|{text}|1{n}0|2{n}0", {"path": 0, "text": 1}),
        ("x{n} u{n}.wav 0.25 {text}", {"path": 1, "text": 3}),
    ],
)
def test_a_refusal_offers_the_right_reading(folder, line, right):
    path = listed(folder, line)
    with pytest.raises(CorpusError, match="line 1: cannot tell which") as caught:
        Corpus(path)
    [shown] = [shown for columns, shown in offered(caught.value) if columns == right]
    assert "text 'Hello there, friend.'" in shown
    assert Corpus(path, columns=right).texts == TEXTS


@pytest.mark.parametrize(("cell", "first"), [("1{n}", "10"), ("{name}", "ann")])
def test_a_second_column_of_speakers_is_no_transcript(folder, cell, first):
    path = listed(folder, "u{n}.wav|" + cell)
    with pytest.raises(CorpusError) as caught:
        Corpus(path)
    choices = [columns for columns, _ in offered(caught.value)]
    assert {"path": 0, "speaker": 1, "text": None} in choices
    assert Corpus(path, columns={"path": 0, "text": 1})[0].text == first
    row = Corpus(path, columns={"speaker": 1})[0]
    assert (row.text, row.speaker) == ("", first)


@pytest.mark.parametrize(
    ("line", "format"),
    [
        ("u{n}|{text}|{text}", "piper"),
        ("u{n}|{text}|{k}", "vits"),
        ("u{n}|{text}|{name}", "ljspeech"),
    ],
)
def test_a_format_that_the_columns_contradict(folder, line, format):
    with pytest.raises(CorpusError, match=f"not those of format='{format}'"):
        Corpus(listed(folder, line), format=format)


@pytest.mark.parametrize(
    "numbers", [["87", "NaN", "88", "87"], ["87", "n/a"], [str(1500 + 37 * n) for n in range(20)]]
)
def test_numbers_that_may_or_may_not_be_speakers(folder, numbers):
    lines = [f"u0.wav|Some words, {n}.|{number}" for n, number in enumerate(numbers)]
    with pytest.raises(CorpusError, match="cannot tell which"):
        Corpus(write(folder / "list.txt", "\n".join(lines).replace("u0", "u1", 1)))


def test_lists_of_two_layouts_in_one_file(folder):
    for count in (20, 9000):
        lines = [f"u0.wav|ann|Some words, part {n}." for n in range(count)]
        with pytest.raises(CorpusError, match="columns="):
            Corpus(write(folder / "list.txt", "\n".join([*lines, "u1.wav|Other words here.|bob"])))


def test_a_first_row_without_its_separator_is_no_title(folder):
    with pytest.raises(CorpusError, match="line 1: expected 2 cells"):
        Corpus(write(folder / "list.txt", "u0 Hello there\nu1|Good day\nu2|Good night\n"))


def test_repr_shows_what_each_column_became(folder):
    shown = repr(Corpus(listed(folder, "u{n}.wav|{text}|Neutral")))
    assert "text from column 1 ('Hello there, friend.')" in shown
    assert "extra column 2 ('Neutral')" in shown
    assert f"audio in {str(folder)!r}" in shown


def test_fairseq_list_under_its_root(tmp_path):
    for name in ("u0", "u1"):
        write_clip(tmp_path / f"audio/a/{name}.wav")
        write_clip(tmp_path / f"lists/a/{name}.wav")
    path = write(tmp_path / "lists/all.tsv", f"{tmp_path}/audio\na/u0.wav\t4800\na/u1.wav\t2000\n")
    corpus = Corpus(path)
    assert [row.path for row in corpus] == [f"{tmp_path}/audio/a/u{n}.wav" for n in (0, 1)]
    assert (corpus.texts, corpus.speakers, corpus[0]["num_samples"]) == (["", ""], None, 4800)
    write(path.with_suffix(".ltr"), "H I | Y O U |\nN O |\n")
    assert Corpus(path).texts == ["HI YOU", "NO"]
    write(path.with_suffix(".wrd"), "one line\n")
    with pytest.raises(CorpusError, match=r"all\.wrd has 1 lines, but .* has 2 rows"):
        Corpus(path)


def test_fairseq_list_with_further_columns(tmp_path):
    clip = write_clip(tmp_path / "audio/u0.wav")
    path = write(tmp_path / "all.tsv", f"{clip.parent}\nu0.wav\t2000\tann\n")
    write(path.with_suffix(".wrd"), "some words\n")
    [row] = Corpus(path)
    assert (row.path, row.text, row.speaker, row["2"]) == (str(clip), "some words", None, "ann")


def test_fairseq_speech_to_text(tmp_path):
    write_clip(tmp_path / "talk.wav", 1)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.wav", clip := encoded(0.25, seed=5))
    start = (tmp_path / "all.zip").read_bytes().index(clip)
    rows = f"a\tall.zip:{start}:{len(clip)}\t9\tOne\tx\nb\ttalk.wav:2000:4000\t9\tTwo\ty\n"
    corpus = Corpus(write(tmp_path / "s.tsv", "id\taudio\tn_frames\ttgt_text\tspeaker\n" + rows))
    assert (corpus.ids, corpus.texts) == (["a", "b"], ["One", "Two"])
    assert corpus.durations.tolist() == [0.25, 4000 / RATE]
    np.testing.assert_array_equal(heard(corpus, 0), samples(0.25, seed=5))
    np.testing.assert_array_equal(heard(corpus, 1), samples(1)[2000:6000])
    with pytest.raises(CorpusError, match="a transcript and a translation"):
        Corpus(write(tmp_path / "s.tsv", "id\taudio\tn_frames\ttgt_text\tsrc_text\n" + rows))


WORDS = [
    "lamp",
    "river",
    "yes",
    "no",
    "stop",
    "go",
    "window",
    "seven",
    "bring",
    "quiet",
    "the",
    "of",
    "and",
    "morning",
    "left",
    "carry",
]
PEOPLE = ["ann", "bob", "carla", "dmitri", "eve", "farid", "grace", "hiro", "ines", "jon"]


def sentence(draw, least, most):
    return " ".join(draw.choices(WORDS, k=draw.randint(least, most)))


def random_list(draw):
    """The columns by name. Extra ones are of kinds that their cells tell from a speaker's."""
    rows = draw.choice([1, 3, 8, 30, 200])
    text = draw.choice(
        [
            lambda: sentence(draw, 1, 1),
            lambda: sentence(draw, 1, 3),
            lambda: sentence(draw, 4, 25).upper(),
            lambda: sentence(draw, 1, 12).capitalize() + draw.choice(".?!"),
            lambda: "".join(draw.choices("天气很好我们出发", k=draw.randint(2, 20))),
        ]
    )
    columns = {"path": [f"u{n}.wav" for n in range(rows)], "text": [text() for _ in range(rows)]}
    if draw.random() < 0.8:
        name = draw.choice(
            [
                str,
                "p{:03}".format,
                lambda n: PEOPLE[n % 10] + "a" * (n // 10),
                lambda n: f"{PEOPLE[n % 10]} {PEOPLE[n // 10 % 10]}son".title(),
            ]
        )
        people = draw.choice([1, 2, 5, 100])
        columns["speaker"] = [name(draw.randrange(people)) for _ in range(rows)]
    extras = {
        "seconds": lambda n: f"{draw.uniform(1, 9):.2f}1",
        "samples": lambda n: str(draw.randrange(20_000, 200_000)),
        "placeholder": lambda n: "_",
        "empty": lambda n: "",
        "mel": lambda n: f"mels/{n}.npy",
        "id": lambda n: f"u{n}",
    }
    if "speaker" in columns:
        extras["language"] = lambda n: draw.choice(["en", "de", "zh-CN"])
        extras["emotion"] = lambda n: draw.choice(["neutral", "happy", "Angry"])
        if min(map(len, columns["text"])) > 20:  # Beside single words, a note may be the text.
            extras["note"] = lambda n: draw.choice(["a note", "check this one again, later."])
    for kind in draw.sample(list(extras), draw.randint(0, 2)):
        columns[kind] = [extras[kind](n) for n in range(rows)]
    order = list(columns)
    draw.shuffle(order)
    if draw.random() < 0.8:
        order.sort(key=lambda kind: kind != "path")
    return {kind: columns[kind] for kind in order}


def test_no_list_is_misread(folder):
    outcomes = Counter()
    for seed in range(600):
        draw = random.Random(seed)
        columns = random_list(draw)
        lines = map(draw.choice("|\t").join, zip(*columns.values(), strict=True))
        path = write(folder / "list.txt", "\n".join(lines))
        try:
            corpus, outcome = Corpus(path), "read"
        except CorpusError as error:
            assert offered(error), (seed, error)
            right = {
                kind: n for n, kind in enumerate(columns) if kind in ("path", "text", "speaker")
            }
            corpus, outcome = Corpus(path, columns=right), "refused"
        outcomes[outcome] += 1
        context = seed, outcome, {kind: cells[:3] for kind, cells in columns.items()}
        assert corpus.texts == columns["text"], context
        assert corpus.speakers == columns.get("speaker"), context
        assert corpus.languages in (None, columns.get("language")), context
        assert [row.path for row in corpus] == [str(folder / name) for name in columns["path"]]
    assert outcomes["read"] > outcomes["refused"] / 2

"""Reading a column at a time gives what Python's parsers give a row at a time."""

import json
import math

import datasets
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastio import Corpus, Limits
from fastio.corpus.formats import lhotse
from fastio.corpus.parse import delimited, embedded, json_columns, json_files
from fastio.corpus.parse.chunks import Options, as_list
from fastio.corpus.parse.layout import Layout
from fastio.errors import CorpusError
from tests.corpus.helpers import RATE, encoded, heard, samples, write, write_clip, write_lines

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=20),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=4,
)
ROWS = st.lists(st.dictionaries(st.sampled_from(["a", "b", "é\n", ""]), VALUES), max_size=4)


def split(text):
    found = json_columns.split_objects(json_columns.lines_of(text.encode()), Limits())
    return found and {name: as_list(cells) for name, cells in found[0].items()}


def as_columns(rows):
    return {name: [row.get(name) for row in rows] for each in rows for name in each}


@settings(deadline=None, database=None, max_examples=200)
@given(ROWS, st.booleans(), st.sampled_from([(",", ":"), (" ,\t", " : ")]))
def test_json_columns_equal_pythons_rows(rows, is_ascii, separators):
    lines = (json.dumps(row, ensure_ascii=is_ascii, separators=separators) for row in rows)
    assert split("".join(f"{line}\n" for line in lines)) == as_columns(rows)


def test_no_damaged_json_line_is_accepted():
    line = r'{"a": [1.5e-3, {"b": "\u00e9\ud83d\ude00 and a longer \" text"}], "c": -0, "d": true}'
    accepted = 0
    for place in range(len(line)):
        for other in ["", *'"\\,:{}[]0e.- \tu\x01']:
            changed = line[:place] + other + line[place + 1 :]
            if (columns := split(changed + "\n")) is not None:
                assert columns == as_columns([json.loads(changed)]), changed
                accepted += 1
    assert accepted > 100
    assert math.isnan(split('{"a": NaN}\n')["a"][0])
    assert split('{"a": 1e999}\n{"a": -Infinity}\n') == {"a": [math.inf, -math.inf]}


def test_an_unused_nested_field_needs_no_python_parser(tmp_path, monkeypatch):
    write_clip(tmp_path / "a.wav")
    extras = [{"snr": 1, "tags": ["x"]}, None, [0.5, 2], "text", [[1], [2, 3]], True]
    rows = [{"path": "a.wav", "text": "a", "meta": each} for each in extras]
    monkeypatch.delattr(json_files, "parse_row")
    found = Corpus(write_lines(tmp_path / "m.json", rows)).extra_values("meta", range(6))
    assert found[2].dtype == np.float32
    assert [*found[:2], found[2].tolist(), *found[3:]] == extras


CELLS = ["a", "b c", "", " ", '"', '"x"', '"x,y|z"', '"x""y"', '"x\ny"', "\u3000", "é", "p", "q"]


@settings(deadline=None, database=None, max_examples=400)
@given(
    st.lists(
        st.lists(st.sampled_from(CELLS), min_size=2, max_size=2)
        | st.lists(st.sampled_from(CELLS), max_size=3),
        max_size=6,
    ),
    st.sampled_from(",|\t"),
    st.sampled_from([4, 16, 1 << 20]),
)
def test_a_block_is_split_as_its_lines_are(tmp_path_factory, rows, separator, block_bytes):
    text = "".join(separator.join(row) + "\n" for row in [["p", "q"], *rows])
    path = write(tmp_path_factory.getbasetemp() / "table", text)

    def read(min_bytes, block_bytes):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(delimited, "_MIN_BYTES_FOR_ARROW", min_bytes)
            patch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
            layout = Layout(separator, 2, ["p", "q"], 2, False)
            try:
                return [
                    (chunk.place(row), cells)
                    for chunk in delimited.read_chunks(path, layout, Options())
                    for row, cells in enumerate(
                        zip(*map(as_list, chunk.columns.values()), strict=True)
                    )
                ]
            except CorpusError as error:
                return str(error)

    assert read(0, block_bytes) == read(1 << 20, 1 << 20)


def described(corpus):
    extras = {
        name: repr(corpus.extra_values(name, range(len(corpus)))) for name in corpus.extra_columns
    }
    return list(corpus), extras, corpus.fingerprint(), corpus.speaker_map


@pytest.mark.parametrize("change", ["none", "no supervision", "custom", "texts", "second channel"])
def test_plain_cuts_equal_those_read_one_by_one(tmp_path, monkeypatch, change):
    from lhotse import CutSet, MonoCut, Recording, SupervisionSegment

    recording = Recording.from_file(write_clip(tmp_path / "a.wav", 2, channels=2))
    said = [
        SupervisionSegment(f"s{n}", "a", 0, 0.5, text=f"Téxt {n}", speaker=f"p{n}")
        for n in range(3)
    ]
    cuts = [MonoCut(f"c{n}", n / 2, 0.5, 0, [said[n]], recording=recording) for n in range(3)]
    if change == "no supervision":
        said[1].text = ""
        cuts[2].supervisions = []
    elif change == "custom":
        cuts[0].custom, said[1].custom, said[1].gender = {"snr": 3.5}, {"words": {"a": [1]}}, "f"
    elif change == "texts":
        for each in said:
            each.text, each.custom = None, {"texts": [each.text, "other"]}
    elif change == "second channel":
        cuts[1].channel = 1
    CutSet(cuts).to_file(path := tmp_path / "cuts.jsonl.gz")
    options = {"columns": {"text": None}} if change == "no supervision" else {}
    expected = described(Corpus(CutSet(cuts), **options))
    monkeypatch.delattr(lhotse, "cut_row")
    assert described(Corpus(path, **options)) == expected


def test_a_datasets_durations_are_remembered(tmp_path, monkeypatch, cache):
    def saved(lengths):
        audio = [encoded(each) if each else b"no audio" for each in lengths]
        return datasets.Dataset.from_dict({"audio": audio, "text": ["a"] * len(audio)})

    saved([0.25, 0, 0.5]).save_to_disk(tmp_path)
    np.testing.assert_array_equal(
        Corpus(datasets.load_from_disk(tmp_path)).durations, [0.25, np.nan, 0.5]
    )
    with monkeypatch.context() as patch:
        patch.delattr(embedded, "seconds_of")
        assert Corpus(datasets.load_from_disk(tmp_path)).durations[2] == 0.5
    assert Corpus(datasets.load_from_disk(tmp_path).select([2, 0])).durations.tolist() == [
        0.5,
        0.25,
    ]
    saved([1, 1, 1]).save_to_disk(tmp_path)
    assert Corpus(datasets.load_from_disk(tmp_path)).durations.tolist() == [1, 1, 1]


@pytest.mark.parametrize("channels", [1, 2])
def test_float_arrays_of_a_shuffled_dataset(channels):
    audio = [
        {"array": samples(0.25, n, channels).T.tolist(), "sampling_rate": RATE} for n in range(4)
    ]
    dataset = datasets.Dataset.from_dict({"audio": audio, "text": list("0123")}).shuffle(seed=1)
    corpus = Corpus(dataset, channel=0)
    for row, text in enumerate(corpus.texts):
        expected = samples(0.25, int(text), channels).reshape(-1, channels)[:, 0]
        np.testing.assert_array_equal(heard(corpus, row), expected)

import pickle
import subprocess
import sys

import numpy as np
import pytest

import fastio
from fastio._util import progress as _progress
from fastio.errors import FastioWarning, SettingError, TextError
from fastio.text import table as table_module
from tests.text.samples import rows_of, tokenize


@pytest.fixture(params=[2, 1000])
def any_chunk_size(request, monkeypatch):
    monkeypatch.setattr(table_module, "ROWS_PER_CHUNK", request.param)


def test_rows_lie_in_flat_arrays_that_pickle(any_chunk_size):
    table = pickle.loads(pickle.dumps(tokenize(fastio.Characters(), ["Ab", "", "z 0"])))
    assert table.ids.tolist() == [5, 6, 30, 4, 32]
    assert table.offsets.tolist() == [0, 2, 2, 5]
    assert (table.ids.dtype, table.offsets.dtype, table.pad_id) == (np.int16, np.int64, 0)


def test_an_empty_corpus_gives_an_empty_table():
    assert tokenize(fastio.Characters(), []).offsets.tolist() == [0]


@pytest.mark.parametrize("bad", ["é", None, "\udce9"])
def test_a_bad_row_is_named_or_skipped(bad, any_chunk_size):
    tokenizer = fastio.Characters(add_bos_eos=True, on_unknown="raise")
    texts = ["a", "b", "c", bad, "d"]
    with pytest.raises(TextError, match="line 4: cannot tokenize"):
        tokenize(tokenizer, texts)
    table = tokenize(tokenizer, texts, on_error="skip")
    assert rows_of(table) == [[2, 5, 3], [2, 6, 3], [2, 7, 3], [], [2, 8, 3]]
    assert list(table.errors) == [3]
    assert table.errors[3].startswith(f"line 4: cannot tokenize {bad!r}")


def test_unknown_symbols_are_counted_and_reported_once(any_chunk_size):
    with pytest.warns(FastioWarning, match=r"'é' \(U\+00E9\) x 3") as caught:
        table = tokenize(fastio.Characters(on_unknown="warn"), ["éaé", "b", "\x1b", "é😀c"])
    assert len(caught) == 1
    assert "\x1b" not in str(caught[0].message)
    assert table.unknown_symbols == {"é": 3, "😀": 1, "\x1b": 1}
    assert rows_of(table) == [[5], [6], [], [7]]


def test_any_callable_serves(any_chunk_size):
    def numbers(text):
        return np.array([int(word) for word in text.split()], np.int64)

    numbers.pad_id = 9
    table = tokenize(numbers, ["1 2", "x", "70000"], on_error="skip")
    assert rows_of(table) == [[1, 2], [], [70000]]
    assert table.pad_id == 9
    assert "ValueError" in table.errors[1]


@pytest.mark.parametrize("result", ["abc", [0.5], None, [[1, 2]]])
def test_a_callable_must_give_integer_ids(result):
    with pytest.raises(TextError, match=r"line 1.*integer ids"):
        tokenize(lambda text: result, ["a"])


@pytest.mark.parametrize(
    ("tokenizer", "options"),
    [
        ("en-us", {}),
        (fastio.Characters, {}),
        (list, {"on_error": "ignore"}),
        (fastio.Characters(), {"languages": []}),
    ],
)
def test_bad_arguments_are_refused(tokenizer, options):
    with pytest.raises(SettingError):
        tokenize(tokenizer, ["a"], **options)


def needs_a_package(text):
    import no_such_package  # noqa: F401


@pytest.mark.parametrize("tokenizer", [needs_a_package, fastio.Characters(cleaner=needs_a_package)])
def test_a_missing_package_is_not_a_bad_row(tokenizer):
    with pytest.raises(ImportError, match="no_such_package"):
        tokenize(tokenizer, ["a"], on_error="skip")


@pytest.mark.parametrize(("terminal", "rank"), [("1", "0"), ("1", "1"), ("", "0")])
def test_the_first_rank_shows_progress_on_a_terminal(terminal, rank, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: bool(terminal))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LOCAL_RANK", rank)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    tokenize(fastio.Phonemes("en-us", cache=False), ["a", "b", "c"])
    out, err = capsys.readouterr()
    assert (out, "Tokenizing" in err) == ("", (terminal, rank) == ("1", "0"))


def test_torch_is_not_imported():
    code = "import sys, fastio.text.table; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

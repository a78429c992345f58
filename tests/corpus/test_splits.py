"""Held-out rows are trained on only when that is asked for."""

import json

import datasets
import pytest
from typer.testing import CliRunner

from fastio import Corpus
from fastio.cli import app
from fastio.errors import CorpusError, SettingError
from tests.corpus.helpers import encoded, write, write_clip, write_lines, write_tar


@pytest.fixture
def rows(tmp_path):
    def rows(*splits, column="split"):
        paths = [str(write_clip(tmp_path / f"a{n}.wav")) for n in range(len(splits))]
        return [{"path": p, "text": "a", column: s} for p, s in zip(paths, splits, strict=True)]

    return rows


@pytest.mark.parametrize(
    ("column", "splits"),
    [
        ("split", ["train", "test"]),
        ("Split", ["tr", "cv"]),
        ("set", ["TRAIN", "dev-clean"]),
        ("partition", ["", "eval"]),
        ("split", [None, "test"]),
    ],
)
def test_mixed_rows_are_refused_from_every_source(tmp_path, rows, column, splits):
    given = rows(*splits, column=column)
    table = f"path,text,{column}\n" + "".join(f"{r['path']},a,{r[column] or ''}\n" for r in given)
    members = {f"a{n}.wav": encoded(0.25) for n in range(2)}
    members |= {f"a{n}.json": json.dumps(row) for n, row in enumerate(given)}
    sources = [
        write_lines(tmp_path / "m.json", given),
        [write(tmp_path / "m.csv", table)],
        write_tar(tmp_path / "s.tar", members),
        datasets.Dataset.from_list(given),
    ]
    for source in sources:
        with pytest.raises(CorpusError, match="choose one with split="):
            Corpus(source)
        assert Corpus(source, split=splits[0] or "").ids == ["a0"]
        assert Corpus(source, split=[splits[1], splits[0] or ""]).ids == ["a0", "a1"]
    with pytest.raises(CorpusError, match="choose one with split="):
        Corpus.from_records(given)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("split", ["train-clean-100", "train-other-500"]),
        ("split", ["test", "Test"]),
        ("split", [0, 1]),
        ("subset", ["clean", "other"]),
        ("set", [{"a": 1}, [2]]),
    ],
)
def test_rows_of_one_split_are_read(rows, column, values):
    assert len(Corpus.from_records(rows(*values, column=column))) == 2


def test_split_and_subset_together(rows):
    given = rows("train", "test", "train", "test")
    given = [row | {"subset": subset} for row, subset in zip(given, "aabb", strict=True)]
    assert Corpus.from_records(given, split="train", subset="b").ids == ["a2"]
    assert Corpus.from_records(given, subset="test").ids == ["a1", "a3"]
    with pytest.raises(CorpusError, match="choose one with split='train'"):
        Corpus.from_records(given, subset="b")
    with pytest.raises(SettingError, match=r"no row is in the split 'dev', only in \['train'"):
        Corpus.from_records(given, split="dev")
    with pytest.raises(SettingError, match="a name or a list of names"):
        Corpus.from_records(given, split=[])


def test_a_list_joins_splits_and_a_pattern_does_not(tmp_path, rows):
    train, test = rows("train", "test")
    paths = [write_lines(tmp_path / "x.json", [train]), write_lines(tmp_path / "y.json", [test])]
    assert len(Corpus(paths)) == 2
    with pytest.raises(CorpusError, match="choose one with split="):
        Corpus(f"{tmp_path}/*.json")


@pytest.mark.parametrize(
    ("names", "pattern", "is_mixed"),
    [
        (["train-000.tar", "test-000.tar"], "*.tar", True),
        (["train/0.tar", "dev/0.tar"], "*/{0..0}.tar", True),
        (["en/train/0.tar", "en/val/0.tar"], "**/*.tar", True),
        (["all-0.tar", "eval-0.tar"], "*", True),
        (["train/0.tar", "test/0.tar"], "*", True),
        (["dev-clean/0.tar", "dev-other/0.tar"], "dev-*", False),
        (["test/a.tar", "test/b.tar"], "test/*.tar", False),
        (["train-a.tar", "extra.tar"], "*.tar", False),
    ],
)
def test_a_pattern_that_matches_several_splits(tmp_path, names, pattern, is_mixed):
    for n, name in enumerate(names):
        write_tar(write(tmp_path / name, ""), {f"{n}.wav": encoded(0.25), f"{n}.txt": "a"})
    assert len(Corpus([tmp_path / name for name in names])) == 2
    if is_mixed:
        with pytest.raises(CorpusError, match="matches several splits"):
            Corpus(f"{tmp_path}/{pattern}")
    else:
        assert len(Corpus(f"{tmp_path}/{pattern}")) == 2


def test_the_command_line_takes_a_split(tmp_path, rows):
    path = write_lines(tmp_path / "m.json", rows("train", "test", "dev"))
    flags = ["--split", "dev", "--split", "test", "--json"]
    assert json.loads(CliRunner().invoke(app, ["inspect", str(path), *flags]).stdout)["rows"] == 2

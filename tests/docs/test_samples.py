"""Runs the manual. A page's samples share a namespace and a working folder, in their order."""

import ast
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from torch.utils.data import DataLoader
from typer.testing import CliRunner

from fastio.cli import app
from tests.docs.names import check_names
from tests.docs.pages import PAGES, samples_of
from tests.docs.preambles import preamble, write_bucket, write_files
from tests.storage.conftest import server  # noqa: F401

# By page and a part of the sample, with the reason. These are only compiled and checked by name.
CANNOT_RUN = {
    ("gpu.md", 'device="cuda", backend="torch"'): "It needs a GPU.",
    ("nemo.md", "ASRModel.from_pretrained"): "NeMo needs an environment of its own.",
    ("nemo.md", "model.cuda().encoder.freeze()"): "It needs NeMo and a GPU.",
}
RUN_ALONE = ("README.md", "tutorial.md")
FAULTS_FOUND = 3
_STATED_RESULT = re.compile(r"  # ([\[('].*[\])'])$")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_files(folder)
    return folder


@pytest.fixture
def working_folder(files, tmp_path, monkeypatch):
    """With nothing that trainers set, or read from the process, shared with other tests."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setattr("sys.argv", ["train.py"])
    with mock.patch.dict(os.environ, TRAINER_TELEMETRY="0", HF_HUB_OFFLINE="1"):
        yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()


def parsed(sample):
    """With the page's line numbers, for tracebacks."""
    return ast.increment_lineno(ast.parse(sample.source), sample.line - 1)


def run_python(sample, names):
    """An expression's comment is its value, if it looks like one."""
    lines, before = sample.source.splitlines(), dict(names)
    for statement in parsed(sample).body:
        stated = _STATED_RESULT.search(lines[statement.end_lineno - sample.line])
        if stated and isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), sample.path, "eval"), names)
            assert value == ast.literal_eval(stated[1])
        else:
            exec(compile(ast.Module([statement], []), sample.path, "exec"), names)
    for name, value in names.items():
        if isinstance(value, DataLoader) and value is not before.get(name):
            assert sum(1 for _ in value) > 0


def run_command(sample):
    command, _, output = sample.source.partition(" > ")
    arguments = shlex.split(command, comments=True)[1:]
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert outcome.exit_code == (FAULTS_FOUND if arguments[0] == "inspect" else 0), outcome.output
    if output:
        Path(output).write_text(outcome.stdout, encoding="utf-8")


def run_page(page):
    names = preamble(page)
    for sample in samples_of(page):
        if not sample.is_python:
            run_command(sample)
        elif not any(page == listed and part in sample.source for listed, part in CANNOT_RUN):
            run_python(sample, names)
    return names


@pytest.mark.parametrize("page", [p for p in PAGES if p not in RUN_ALONE and any(samples_of(p))])
def test_the_samples_run(page, working_folder, request):
    if page == "shards.md":
        write_bucket(request.getfixturevalue("server").root)
    run_page(page)


def test_the_readmes_sample_needs_no_preamble_and_gives_the_promised_keys(working_folder):
    padded = {"spec", "mel", "audio", "tokens"}
    promised = {*padded, *(f"{key}_lens" for key in padded), "index", "ids", "text"}
    assert run_page("README.md")["batch"].keys() >= promised


@pytest.mark.parametrize(("page", "part"), CANNOT_RUN)
def test_a_sample_that_cannot_run_has_real_names_and_keywords(page, part):
    [sample] = [sample for sample in samples_of(page) if part in sample.source]
    compile(parsed(sample), sample.path, "exec")
    check_names(parsed(sample))


@pytest.mark.parametrize(
    "source",
    [
        "fastio.Lodaer",
        "from fastio.augment import Echo",
        "fastio.Loader(dataset, gpu=True)",
        "fastio.integrations.nemo.attach(model)",
        "from fastio.integrations import nemo; nemo.attach(model, config, max_seconds=9)",
    ],
)
def test_wrong_names_and_keywords_are_noticed(source):
    with pytest.raises((AttributeError, TypeError)):
        check_names(ast.parse(source))

"""The tutorial's notebook, in a real kernel."""

import re

import jupytext
import nbformat
from nbclient import NotebookClient

from tests.docs.pages import PAGES

PAGE = PAGES["tutorial.md"]
NOTEBOOK = PAGE.with_suffix(".ipynb")


def cells_of(notebook):
    return [(cell.cell_type, cell.source) for cell in notebook.cells]


def test_the_notebook_is_the_page():
    advice = "run `make docs/tutorial.ipynb`"
    assert cells_of(nbformat.read(NOTEBOOK, 4)) == cells_of(jupytext.read(PAGE)), advice


def test_it_resumes_in_mid_epoch_and_learns(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4)).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    planned, resumed, *later = map(int, re.findall(r"(\d+) steps", printed))
    assert resumed == planned - 10 and later == [planned] * 5
    assert int(re.search(r"(\d+) of 20 right", printed)[1]) >= 15

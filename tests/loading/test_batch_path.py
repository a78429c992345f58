"""A plain batch takes the way that docs/architecture.md shows."""

import re
import sys
from pathlib import Path

import fastio
from tests.loading.helpers import dataset_of

PACKAGE = Path(fastio.__file__).parent
PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def files_of_one_batch(dataset):
    """The files that it runs through, and those that it enters again before it has left them."""
    batches = iter(fastio.Loader(dataset, max_batch_seconds=5, shuffle=True, num_workers=0))
    next(batches), next(batches)
    stack, files, reentered = [], set(), set()

    def note(frame, event, _):
        path = Path(frame.f_code.co_filename)
        if path.is_relative_to(PACKAGE) and event == "call":
            name = path.relative_to(PACKAGE).as_posix()
            reentered.update([name] if name in stack and stack[-1] != name else [])
            stack.append(name)
            files.add(name)
        elif path.is_relative_to(PACKAGE) and event == "return":
            stack.pop()

    sys.setprofile(note)
    try:
        next(batches)
    finally:
        sys.setprofile(None)
    return files, reentered


def test_a_plain_batch_runs_through_few_files_and_each_only_once(records):
    dataset = dataset_of(records, features="vits-mel", audio=True, tokenizer=fastio.Characters())
    files, reentered = files_of_one_batch(dataset)
    section = PAGE.read_text().partition("## One batch")[2].partition("\n## ")[0]
    assert reentered == set()
    assert files == set(re.findall(r"`([\w/]+\.py)`", section))
    assert len(files) <= 15

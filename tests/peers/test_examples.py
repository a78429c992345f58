import pytest

from tests.peers.examples import FOLDER, check_example

NAMES = {path.stem for path in FOLDER.glob("*.py")} - {"_corpus", "quickstart", "nemo_finetune"}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_the_example_trains(name, monkeypatch, capsys):
    check_example(name, monkeypatch, capsys)

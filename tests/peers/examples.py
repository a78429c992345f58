import math
import runpy
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "examples"


def check_example(name, monkeypatch, capsys, *arguments):
    """Runs it in this process, where its libraries are loaded, and reads the loss it prints."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    word, loss = capsys.readouterr().out.split()[-2:]
    assert word == "loss"
    assert 0 < float(loss) < math.inf

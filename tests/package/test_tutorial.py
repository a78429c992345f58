"""The tutorial needs nothing but fastio, not even a compiler."""

import re
import shutil
import subprocess
import sys

from tests.docs.pages import samples_of


def test_the_tutorial_runs(tmp_path):
    assert not any(map(shutil.which, ["cc", "c++", "gcc", "g++", "clang"]))
    script = "\n".join(sample.source for sample in samples_of("tutorial.md"))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert int(re.search(r"(\d+) of 20 right", printed)[1]) >= 15

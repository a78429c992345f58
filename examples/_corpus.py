"""The corpus of an example: the one on its command line, or else a small generated one."""

import atexit
import shutil
import sys
import tempfile
from pathlib import Path

from fastio.bench.generated import write_corpus


def scratch_folder() -> Path:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def given_or_generated(*, clips: int, sample_rate: int) -> str:
    if len(sys.argv) > 1:
        return sys.argv[1]
    folder = scratch_folder()
    write_corpus(folder, clips, sample_rate)
    return str(folder)

import os
import shutil

import pytest

from fastio.text.espeak import pool
from fastio.text.espeak.installation import library_of


@pytest.fixture
def system_espeak():
    """pip cannot install it, so it is required only where CI has."""
    if not (library_of("system") and shutil.which("espeak-ng")):
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop("the system has no espeak-ng; apt install espeak-ng")


@pytest.fixture(params=["system", "loader"])
def espeak(request):
    if request.param == "system":
        request.getfixturevalue("system_espeak")
    return request.param


@pytest.fixture
def sent_to_espeak(monkeypatch):
    """The texts that reach a helper process during the test."""
    texts, send = [], pool._Helper.send

    def note_and_send(helper, style, batch):
        texts.extend(batch.texts)
        send(helper, style, batch)

    monkeypatch.setattr(pool._Helper, "send", note_and_send)
    return texts

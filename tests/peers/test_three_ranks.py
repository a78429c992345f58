"""The distributed tests, on three ranks in place of two."""

import pytest

from tests.distributed.launching import launch
from tests.distributed.test_jobs import *  # noqa: F403


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("job"), world_size=3)

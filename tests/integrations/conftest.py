import os
import sys
from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def own_trainer_state():
    """Nothing that trainers set, or read from the process, is shared with other tests."""
    with mock.patch.dict(os.environ, TRAINER_TELEMETRY="0"):
        yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()

import pytest
import torch

from tests.loading.conftest import records

__all__ = ["records"]


@pytest.fixture(autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.fail("the tests marked gpu need a CUDA GPU, and torch sees none")

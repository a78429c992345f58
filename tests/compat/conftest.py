import pytest
import torch


@pytest.fixture
def without_torchs_kernels(monkeypatch):
    """Call it once the expected values are there. Only native code can then give a result."""

    def remove():
        monkeypatch.delattr(torch, "stft")
        monkeypatch.delattr(torch.fft, "rfft")
        monkeypatch.delattr(torch.nn.functional, "conv1d")

    return remove

import torch

WAVEFORM = 0.1 * torch.randn(2, 9001, generator=torch.Generator().manual_seed(0))


def assert_same(actual, expected, share=5e-5):
    """In shape, type and, to this share of the largest, values."""
    torch.testing.assert_close(actual, expected, atol=share * expected.abs().max().item(), rtol=0)

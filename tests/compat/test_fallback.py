import subprocess
import sys

import pytest
import torch
import torchaudio

from fastio import FastioError, compat


def test_other_names_are_the_installed_torchaudios():
    from fastio.compat.transforms import TimeMasking

    assert TimeMasking is torchaudio.transforms.TimeMasking
    assert compat.functional.lfilter is torchaudio.functional.lfilter
    assert compat.compliance.kaldi.spectrogram is torchaudio.compliance.kaldi.spectrogram
    assert compat.pipelines is torchaudio.pipelines


def test_what_it_lacks_too_is_refused_by_name():
    assert not hasattr(compat.transforms, "Nothing")
    with pytest.raises(FastioError, match=r"torchaudio\.io, and torchaudio 2\..*==2\.8\.0"):
        _ = compat.io
    with pytest.raises(FastioError, match=r"\['tempo', '1.1'\]"):
        compat.sox_effects.apply_effects_tensor(torch.ones(1, 9), 8, [["norm"], ["tempo", "1.1"]])


def test_without_torchaudio_the_remedy_is_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    with pytest.raises(FastioError, match=r"transforms\.Vol.*pip install torchaudio"):
        _ = compat.transforms.Vol
    with pytest.raises(FastioError, match="fbank with vtln_warp"):
        compat.compliance.kaldi.fbank(torch.ones(1, 999), vtln_warp=1.1)


def test_the_native_names_never_import_torchaudio(tmp_path):
    program = """
import sys, torch
from fastio import compat as torchaudio
import fastio.compat.compliance.kaldi as kaldi

torchaudio.set_audio_backend("sox_io")
torchaudio.utils.sox_utils.set_buffer_size(16500)
torchaudio.save("a.flac", torch.rand(1, 8000), 8000)
audio, rate = torchaudio.sox_effects.apply_effects_file("a.flac", [["speed", "0.9"], ["rate"]])
audio = torchaudio.transforms.Resample(rate, 16000)(audio)
print(*kaldi.fbank(audio).shape, *torchaudio.transforms.MFCC()(audio).shape)
assert torchaudio.info("a.flac").num_frames == 8000 and "torchaudio" not in sys.modules
"""
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.split() == ["109", "23", "1", "40", "89"]

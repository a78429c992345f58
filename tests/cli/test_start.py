import subprocess
import sys
from importlib.metadata import version

import torch

from fastio import _core


def output_and_imports(flag):
    command = [sys.executable, "-X", "importtime", "-m", "fastio", flag]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_slow():
    output, modules = output_and_imports("--help")
    assert "precompute" in output and "typer" in modules
    assert not modules & {"numba", "numpy", "pyarrow", "torch"}


def test_version_names_the_simd_level_and_back_ends_without_importing_them():
    output, modules = output_and_imports("--version")
    assert output.startswith(f"fastio {version('fastio')}\nSIMD level: {_core.simd_level()} ")
    assert f"Back ends: native, torch {torch.__version__.partition('+')[0]}" in output
    assert f"sentencepiece {version('sentencepiece')}" in output
    assert "numpy" in modules
    assert not modules & {"av", "numba", "nvidia.dali", "pyarrow", "ray", "torch"}

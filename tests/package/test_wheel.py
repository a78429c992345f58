"""What the installed wheel holds."""

import platform
import re
import subprocess
import sysconfig
from importlib.metadata import files
from pathlib import Path

import pytest

from fastio import _core

# AVX of every kind, and the other instructions that setup.py allows for a SIMD level.
NEWER_INSTRUCTION = re.compile(
    r":\t(v[a-z]|k[a-z]+[bwdq] |(andn|bextr|bls[a-z]+|bzhi|lzcnt|movbe|mulx|pdep|pext) |pclmul"
    r"|(ror|sar|shl|shr)x )"
)


def test_the_wheel_is_what_gets_imported():
    assert (
        Path(_core.__file__).resolve().is_relative_to(Path(sysconfig.get_path("platlib")).resolve())
    )


def test_it_has_types_and_one_extension_but_no_native_sources():
    others = {
        file.name
        for file in files("fastio")
        if file.parts[0] not in ("..", "fastio.libs")
        and not file.parts[0].endswith(".dist-info")
        and file.suffix not in (".py", ".pyc")
    }
    assert others == {"py.typed", "_core.pyi", Path(_core.__file__).name}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has SIMD levels")
def test_it_finds_the_simd_levels_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"baseline": "sse2", "avx2": "avx2", "avx512": "avx512vl"}
    assert set(_core.supported_simd_levels()) == {name for name in needs if needs[name] in flags}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has SIMD levels")
def test_only_private_functions_use_newer_instructions():
    """A static initialiser runs on every CPU, and so may a function that the linker can share."""
    command = ["objdump", "--disassemble", "--no-show-raw-insn", _core.__file__]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^[0-9a-f]+ <(.+)>:$", listing, flags=re.MULTILINE)
    functions = zip(parts[::2], parts[1::2], strict=True)
    newer = [name for name, code in functions if NEWER_INSTRUCTION.search(code)]
    assert newer
    assert [name for name in newer if "_GLOBAL__N_" not in name] == []  # An unnamed namespace.

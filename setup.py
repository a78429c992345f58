"""Builds the C++ core and its Cython binding."""

import os
import platform
import shlex
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

COMMON_FLAGS = [
    "-std=c++17",
    "-O3",
    "-g1",
    "-Wall",
    "-fvisibility=hidden",
    "-fno-math-errno",
    "-ffp-contract=fast",
    "-fno-wrapv",  # Python's own flags turn it on, which blocks loop optimisations.
]
# A source named *_LEVEL.cpp gets that level's instructions, and only runs where the CPU has them.
AVX2_FLAGS = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mlzcnt", "-mmovbe", "-mpclmul"]
AVX512_FLAGS = [*AVX2_FLAGS, "-mavx512f", "-mavx512vl", "-mtune=skylake-avx512"]
LEVEL_FLAGS = {"avx2": AVX2_FLAGS, "avx512": AVX512_FLAGS}
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# For `make wheel`: one binary for Python 3.11 and later. Buffers joined the stable ABI in 3.11.
IS_STABLE_ABI = os.environ.get("FASTIO_STABLE_ABI") == "1"
HEADERS = sorted(str(path) for path in Path("csrc").rglob("*.h"))
COMPILER = os.environ.get("CXX") or sysconfig.get_config_var("CXX")
HAS_COMPILER = shutil.which(shlex.split(COMPILER)[0]) is not None

if not HAS_COMPILER:
    # Zig's package holds clang. Without a target, it would build for this CPU alone.
    ZIG = (
        f"{shlex.quote(sys.executable)} -m ziglang c++ -target {platform.machine()}-linux-gnu.2.28"
    )
    os.environ.update(CC=ZIG, CXX=ZIG, LDSHARED=f"{ZIG} -shared", LDCXXSHARED=f"{ZIG} -shared")
    AVX512_FLAGS.remove("-mtune=skylake-avx512")  # Zig takes it for the CPU to build for.


def level_flags(source: str) -> list[str]:
    return LEVEL_FLAGS.get(Path(source).stem.rpartition("_")[2], [])


class BuildPerLevel(build_ext):
    """Compiles each source with its own flags, in parallel, and only if it is out of date."""

    def build_extension(self, extension: Extension) -> None:
        compile_sources = self.compiler.compile
        shared_mtime = max(map(os.path.getmtime, [*HEADERS, __file__]))

        def compile_one(source: str, options: dict) -> str:
            [target] = self.compiler.object_filenames([source], output_dir=options["output_dir"])
            newest_input = max(shared_mtime, os.path.getmtime(source))
            if self.force or not os.path.exists(target) or os.path.getmtime(target) < newest_input:
                flags = [*options["extra_postargs"], *level_flags(source)]
                compile_sources([source], **{**options, "extra_postargs": flags})
            return target

        def compile_all(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda source: compile_one(source, options), sources))

        self.compiler.compile = compile_all
        super().build_extension(extension)


sources = sorted(str(path) for path in Path("csrc").rglob("*.cpp"))
core = Extension(
    "fastio._core",
    ["fastio/_core.pyx", *(source for source in sources if IS_X86 or not level_flags(source))],
    include_dirs=["csrc"],
    depends=HEADERS,
    extra_compile_args=COMMON_FLAGS,
    language="c++",
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE_ABI else [],
    py_limited_api=IS_STABLE_ABI,
)
setup(
    ext_modules=cythonize([core], build_dir="build/cython", language_level=3),
    setup_requires=[] if HAS_COMPILER else ["ziglang>=0.14"],
    cmdclass={"build_ext": BuildPerLevel},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_STABLE_ABI else {},
)

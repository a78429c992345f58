"""Builds the C++ core and its Cython binding."""

import os
import platform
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
HEADERS = sorted(str(path) for path in Path("csrc").rglob("*.h"))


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
)
setup(
    ext_modules=cythonize([core], build_dir="build/cython", language_level=3),
    cmdclass={"build_ext": BuildPerLevel},
)

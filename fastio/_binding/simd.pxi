import os


cdef extern from "simd_level.h" nogil:
    cdef enum class SimdLevel "fastio::SimdLevel":
        pass

    SimdLevel native_best_simd_level "fastio::best_simd_level"()
    SimdLevel native_simd_level "fastio::simd_level"()
    void native_set_simd_level "fastio::set_simd_level"(SimdLevel) except +raise_python_error


SIMD_LEVELS = ("baseline", "avx2", "avx512")


def supported_simd_levels():
    return SIMD_LEVELS[: <int>native_best_simd_level() + 1]


def simd_level():
    return SIMD_LEVELS[<int>native_simd_level()]


def set_simd_level(name):
    if name not in supported_simd_levels():
        raise SettingError(
            f"FASTIO_SIMD={name!r} is not a level that this CPU runs; "
            f"choose from {', '.join(supported_simd_levels())}"
        )
    native_set_simd_level(<SimdLevel><int>SIMD_LEVELS.index(name))


if os.environ.get("FASTIO_SIMD"):
    set_simd_level(os.environ["FASTIO_SIMD"].lower())

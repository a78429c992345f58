"""`fastio --version`. It reads packages' metadata, since importing them would take seconds."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from fastio import _core
from fastio.audio import decoders

_DALI_PACKAGES = ("nvidia-dali-cuda120", "nvidia-dali-cuda130")
_OPTIONAL_PACKAGES = (
    "aiohttp",
    "av",
    "espeakng-loader",
    "fsspec",
    "gcsfs",
    "inflect",
    "nvidia-ml-py",
    "ray",
    "s3fs",
    "sentencepiece",
)


def describe_installation() -> str:
    back_ends = ["native", *_labelled("torch", "torch"), *_labelled("dali", *_DALI_PACKAGES)]
    optional = [label for package in _OPTIONAL_PACKAGES for label in _labelled(package, package)]
    return (
        f"fastio {version('fastio')}\n"
        f"SIMD level: {_core.simd_level()} (of {', '.join(_core.supported_simd_levels())})\n"
        f"Back ends: {', '.join(back_ends)}\n"
        f"Opus: {decoders.libopus_version() or decoders.OPUS_ADVICE}\n"
        f"Optional packages: {', '.join(optional) or 'none'}"
    )


def _labelled(label: str, *packages: str) -> list[str]:
    """The label and version of the first of `packages` that is installed, if one is."""
    for package in packages:
        with suppress(PackageNotFoundError):
            return [f"{label} {version(package)}"]
    return []

"""Programs written against a release must keep working, so public signatures may only grow.

To record additions, list them in docs/api.md and run: python -m tests.test_public_api
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

from tests.docs.api_page import entries

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["fastio", "fastio.augment", "fastio.compat"]
MODULES += [f"fastio.integrations.{name}" for name in ("coqui", "hf", "nemo")]
# Pinned but not on the page: two that take or give inner types, and what tokenizers inherit.
UNLISTED = {"fastio.Corpus.rows", "fastio.augment.SpecAugment.plan"} | {
    f"fastio.{kind}.{method}"
    for kind in ("Characters", "Phonemes", "SentencePiece")
    for method in ("decode", "load", "save")
}


def parameters(function):
    """Positional ones in their order, then keywords, each with any plain default."""
    positional, keywords = [], []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        default = parameter.default
        is_plain = default is None or isinstance(default, int | float | str | tuple)
        text = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        text += parameter.name
        if default is not parameter.empty:
            text += f"={default!r}" if is_plain else "=..."
        is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        (keywords if is_keyword else positional).append(text)
    return [f"{number}:{text}" for number, text in enumerate(positional)] + keywords


def words_of(name):
    value = pkgutil.resolve_name(name)
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    return set(parameters(value) if callable(value) and not is_error else [])


def pinned_api():
    lines = (line.split("; ") for line in PINNED.read_text(encoding="utf-8").splitlines())
    return {name: set(words) for name, *words in lines}


def test_no_public_name_argument_or_default_has_changed():
    for name, pinned in pinned_api().items():
        assert pinned <= words_of(name), name
        assert all("=" in added or "*" in added for added in words_of(name) - pinned), name


def test_the_api_page_has_every_public_name_and_all_are_pinned():
    listed = {entry.name for entry in entries()}
    for module in MODULES:
        assert {f"{module}.{name}" for name in importlib.import_module(module).__all__} <= listed
    assert listed <= pinned_api().keys()
    assert pinned_api().keys() - listed == UNLISTED


if __name__ == "__main__":
    names = sorted({*pinned_api(), *(entry.name for entry in entries())})
    lines = ["; ".join([name, *sorted(words_of(name))]) for name in names]
    PINNED.write_text("\n".join(lines) + "\n", encoding="utf-8")

"""Programs written against a release must keep working, so public signatures may only grow.

To record additions: python -m tests.test_public_api
"""

import importlib
import inspect
import re
from pathlib import Path

from tests.loading.helpers import write_clips

PINNED = Path(__file__).with_name("public_api.txt")
ROOT = Path(__file__).parents[1]
MANUAL = " ".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
DOCUMENTED = set(re.findall(r"[.`]([a-z]\w*)", MANUAL))
MODULES = ["fastio", "fastio.augment", "fastio.compat"]
INTEGRATIONS = {
    "fastio.integrations.coqui": ["attach"],
    "fastio.integrations.hf": ["TrainerMixin", "speech_dataset"],
    "fastio.integrations.nemo": ["attach", "features_of"],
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


def describe(name, value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    yield name, parameters(value) if callable(value) and not is_error else []
    owners = value.__mro__ if inspect.isclass(value) else []
    members = {key for o in owners if o.__module__.startswith("fastio") for key in vars(o)}
    for member in members & DOCUMENTED:
        attribute = getattr(value, member)
        if isinstance(attribute, property):
            yield f"{name}.{member}", []
        elif inspect.isfunction(attribute) or inspect.ismethod(attribute):
            yield f"{name}.{member}", parameters(attribute)


def current_api():
    names = {module: importlib.import_module(module).__all__ for module in MODULES} | INTEGRATIONS
    return {
        entry: set(words)
        for module, members in names.items()
        for name in members
        for entry, words in describe(
            f"{module}.{name}", getattr(importlib.import_module(module), name)
        )
    }


def test_no_public_name_argument_or_default_has_changed():
    current = current_api()
    for line in PINNED.read_text(encoding="utf-8").splitlines():
        name, *pinned = line.split("; ")
        assert name in current
        assert set(pinned) <= current[name], name
        assert all("=" in added or "*" in added for added in current[name] - set(pinned)), name


def test_the_readmes_example_runs_and_gives_the_promised_keys(tmp_path, monkeypatch):
    corpus = tmp_path / "LJSpeech-1.1"
    (corpus / "wavs").mkdir(parents=True)
    rows = [f"{Path(row['path']).stem}|{row['text']}\n" for row in write_clips(corpus / "wavs", 3)]
    (corpus / "metadata.csv").write_text("".join(rows))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.S)[1], names)
    padded = {"spec", "mel", "audio", "tokens"}
    promised = {*padded, *(f"{key}_lens" for key in padded), "index", "ids", "text"}
    assert names["batch"].keys() >= promised


if __name__ == "__main__":
    lines = ["; ".join([name, *sorted(words)]) for name, words in sorted(current_api().items())]
    PINNED.write_text("\n".join(lines) + "\n", encoding="utf-8")

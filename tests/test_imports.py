"""Imports flow one way between the package's parts, also those inside functions."""

import ast
import re
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "fastio"


def part_of(module):
    return module.partition(".")[0]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def imported_parts():
    parts = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for package, _, name in (each.partition(".") for each in imports_of(path)):
            target = part_of(name or "__init__")
            if package == "fastio":
                parts[part_of(module)] |= {target} - {part_of(module)}
    return parts


def documented_order():
    page = (PACKAGE.parent / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## Folders")[2].partition("\n## ")[0], re.M)
    return [name for row in rows for name in re.findall(r"`(\w+)", row)]


def test_each_folder_imports_only_from_those_that_the_manual_lists_above_it():
    parts, order = imported_parts(), ["_escaping", "errors", "limits", *documented_order()]
    folders = {path.parent.name for path in PACKAGE.glob("*/*.p[yx]*") if path.suffix != ".pyc"}
    assert folders <= set(order)
    for place, part in enumerate(order):
        assert parts[part] <= set(order[:place]), part
    assert not parts["batching"] & {"audio", "corpus", "features"}

"""Imports flow one way between the package's parts, also those inside functions."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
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


def test_imports_flow_one_way():
    parts = imported_parts()
    order = list(TopologicalSorter(parts).static_order())  # It raises with any cycle.
    assert order.index("audio") < order.index("corpus") < order.index("dataset")
    assert {part for part in parts if "integrations" in parts[part]} <= {"__init__", "cli"}
    assert not parts["batching"] & {"audio", "corpus", "features"}
    assert not parts["cache"] & {"corpus", "pipeline", "dataset", "precomputing"}

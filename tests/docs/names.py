"""Checks the fastio names and keywords of a sample without running it."""

import ast
import inspect
import pkgutil

import fastio


def check_names(tree):
    imported = {"fastio": "fastio"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "fastio":
            imported |= {
                each.asname or each.name: f"{node.module}.{each.name}" for each in node.names
            }
    for name in imported.values():
        pkgutil.resolve_name(name)

    def value_of(node):
        if isinstance(node, ast.Name) and node.id in imported:
            return pkgutil.resolve_name(imported[node.id])
        if isinstance(node, ast.Attribute) and (owner := value_of(node.value)):
            return getattr(owner, node.attr)
        return None

    for node in ast.walk(tree):
        value_of(node)
        if isinstance(node, ast.Call) and (function := value_of(node.func)):
            _check_call(function, node)


def _check_call(function, call):
    signature = inspect.signature(function)
    keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    signature.bind(*call.args, **keywords)
    # What a function does not name itself, it hands on to one of these.
    takers = (function, fastio.SpeechDataset, fastio.Loader, fastio.Features)
    for name in keywords:
        if not any(name in inspect.signature(taker).parameters for taker in takers):
            raise TypeError(f"nothing takes the keyword {name!r}")

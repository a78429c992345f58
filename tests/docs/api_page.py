"""The entries of docs/api.md."""

import pkgutil
import re
from typing import NamedTuple

from tests.docs.pages import text_of


class Entry(NamedTuple):
    name: str
    arguments: str | None
    page: str | None

    @property
    def value(self):
        return pkgutil.resolve_name(self.name)


def entries():
    """A name that starts with a dot is a member of the last one that does not."""
    owner = None
    for names, rest in re.findall(r"^\| (`.*?) \|(.*)", text_of("api.md"), re.M):
        link = re.search(r"\]\(([\w.-]+)", rest)
        for name, arguments in re.findall(r"`([\w.]+)(\(.*?\))?`", names):
            if not name.startswith("."):
                owner, name = f"fastio.{name}", ""
            yield Entry(owner + name, arguments[1:-1] if arguments else None, link and link[1])

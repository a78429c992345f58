"""Marks the rows of a table whose audio is behind URLs."""

from dataclasses import replace

import numpy as np

from fastio.corpus.table.table import Table
from fastio.storage import view
from fastio.storage.remote import is_url


def with_fetchers(table: Table) -> Table:
    has_urls, roots = b"://" in table.paths.data, list(table.roots)
    remote_roots = [
        number
        for number, (prefix, _, fetcher) in enumerate(roots)
        if fetcher is None and (is_url(prefix) or (has_urls and not prefix))
    ]
    if remote_roots:
        first_rows = dict(zip(*np.unique(table.column("root"), return_index=True), strict=True))
        for number in remote_roots:
            first_path = table.path(int(first_rows.get(number, 0)))
            fetcher = view.current().remote.fetcher(roots[number].prefix, first_path)
            roots[number] = roots[number]._replace(fetcher=fetcher)
    return replace(table, roots=tuple(roots))

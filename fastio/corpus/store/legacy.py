"""What earlier releases have stored about an index."""

from hashlib import sha256

from fastio.corpus.store.tables import origin
from fastio.corpus.table.table import Table


def selection_fingerprint(table: Table) -> str | None:
    """What Loader states once held for some of an index's rows: a digest of which they are."""
    if not (found := origin(table)) or not found[1].digest:
        return None
    return sha256(f"{found[0].contents['fingerprint']} {found[1].digest}".encode()).hexdigest()

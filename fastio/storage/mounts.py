"""Tells which paths are on a network's file system."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_MOUNTS = Path("/proc/self/mounts")
_NETWORK_SYSTEMS = re.compile(r"fuse(\..+)?|nfs4?|cifs|smb3|9p|ceph|lustre|gpfs|beegfs|wekafs")


def any_on_network(paths: Iterable[str]) -> bool:
    try:
        lines = _MOUNTS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return False
    systems = {}
    for _, point, system, *_ in map(str.split, lines):
        systems[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)] = system
    for path in paths:
        folders = map(str, Path(os.path.realpath(path)).parents)
        system = next(filter(None, map(systems.get, folders)), "")
        # Containers without root have their own disk behind FUSE.
        if _NETWORK_SYSTEMS.fullmatch(system) and "overlay" not in system:
            return True
    return False

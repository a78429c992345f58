"""Two ranks train from a loopback store that fails for 1 to 90 s at a time. It takes ten minutes.

The faults are 503s, resets, 429s, trickling bodies, redirects that expire in 2 s, and chmod.
Exits with 1 unless every batch equals that of a run without faults.
"""

import json
import sys
import tempfile
from pathlib import Path

from fastio.storage.remote.transport import TRICKLE_SECONDS
from tests.storage import soak

OUTAGE_SECONDS = [4, 1, 60, 15, 90, 30, 5, 25, 1, 90]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        reports, met = soak.run(
            Path(folder), OUTAGE_SECONDS, trickle_seconds=TRICKLE_SECONDS, step_seconds=0.3
        )
    print(json.dumps({"requests during each fault": met, "ranks": reports}, indent=2))
    cases = [case for report in reports for case in report.values()]
    return 0 if all(case["equal"] and not case["skipped"] for case in cases) else 1


if __name__ == "__main__":
    sys.exit(main())

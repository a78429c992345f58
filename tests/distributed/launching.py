import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import soundfile

from tests.distributed.job import ROWS
from tests.loading.helpers import write_clips

# Set it to one of these while working on that one.
FRAMEWORKS = os.environ.get("FASTIO_TEST_FRAMEWORKS", "torch accelerate lightning transformers")


def launch(folder, *, world_size):
    """Runs the job, and gives a function from a scenario's name to each rank's outcome."""
    records = write_clips(folder, ROWS, rate=8000, seconds=(0.2, 1.0))
    records[7] |= {"path": write_clips(folder, 1, rate=8000, seconds=(2, 2), seed=1)[0]["path"]}
    for record in records:
        record["duration"] = soundfile.info(record["path"]).duration
    (folder / "records.json").write_text(json.dumps(records))
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world_size}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*command, "-m", "tests.distributed.job", folder, *FRAMEWORKS.split()],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(world_size)]

    def outcomes(scenario):
        for outcome in (rank[scenario] for rank in ranks):
            assert not (isinstance(outcome, dict) and "error" in outcome), outcome["error"]
        return [rank[scenario] for rank in ranks]

    outcomes.folder = folder
    return outcomes

"""A training job under torchrun. It logs each step's rows, and may kill itself after some."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

import fastio

source, folder, last_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
dataset = fastio.SpeechDataset(source, limits=fastio.Limits(max_window_bytes=4 << 20))
loader = fastio.Loader(dataset, max_batch_seconds=6, shuffle=True)
if (checkpoint := folder / "state.json").exists():
    loader.load_state_dict(json.loads(checkpoint.read_text()))
dist.barrier()  # Every rank must read the checkpoint before rank 0 writes the next one.
with open(folder / f"rows-{dist.get_world_size()}-{dist.get_rank()}", "w", buffering=1) as log:
    for step, batch in enumerate(loader, 1):
        print(*batch["ids"], file=log)
        if dist.get_rank() == 0:
            checkpoint.write_text(json.dumps(loader.state_dict()))
        dist.barrier()
        if step == last_step:
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()

"""One rank of a torchrun job. It runs every scenario and writes what it saw, for the tests."""

import hashlib
import importlib
import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed

import fastio

ROWS = 101


class Job:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.records = json.loads((self.folder / "records.json").read_text())

    def join_group(self):
        self.early_loader = self.loader()
        self.early_length = len(self.early_loader)
        self.early_loader.state_dict()  # Needs a seed before the ranks can agree on one.
        torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=180))
        self.rank = torch.distributed.get_rank()
        self.world_size = torch.distributed.get_world_size()

    def dataset(self, records=None, **options):
        corpus = fastio.Corpus.from_records(self.records if records is None else records)
        return fastio.SpeechDataset(corpus, **{"sample_rate": 8000, **options})

    def loader(self, dataset=None, **options):
        if "batch_size" not in options:
            options.setdefault("max_batch_seconds", 4)
        dataset = self.dataset() if dataset is None else dataset
        return fastio.Loader(dataset, **{"shuffle": True, **options})

    def table_loaders(self):
        """The awkward corpora that every way of training must get through."""
        missing = {**self.records[50], "path": str(self.folder / "missing.wav")}
        damaged = [*self.records[:50], missing, *self.records[51:]]
        alike = [{**self.records[0], "id": str(row)} for row in range(ROWS)]
        return {
            "budget": self.loader(),
            "batch_size": self.loader(batch_size=8),
            "one_row_batches": self.loader(batch_size=1),
            "bad_file": self.loader(self.dataset(damaged, on_error="skip")),
            "one_clip": self.loader(self.dataset(self.records[:1])),
            "equal_lengths": self.loader(self.dataset(alike)),
            "over_budget": self.loader(max_batch_seconds=1.4),
        }


def tensor_parallel_mesh(job):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", (job.world_size,), mesh_dim_names=("tp",))


def digest(batch):
    tensors = (value.numpy().tobytes() for value in batch.values() if torch.is_tensor(value))
    return hashlib.sha256(b"".join(tensors)).hexdigest()[:16]


def main(folder, *modules):
    job, seen = Job(folder), {}
    job.join_group()
    for module in modules:
        scenarios = importlib.import_module(f"tests.distributed.under_{module}")
        for name, scenario in vars(scenarios).items():
            if name.startswith("run_"):
                torch.manual_seed(100 + job.rank)
                try:
                    outcome = scenario(job)
                except Exception:
                    outcome = {"error": traceback.format_exc()}
                seen[f"{module}.{name.removeprefix('run_')}"] = outcome
                (job.folder / f"rank{job.rank}.json").write_text(json.dumps(seen))
                torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    try:
        next(iter(job.loader()))
    except fastio.FastioError as error:
        seen["after_the_group"] = str(error)
    (job.folder / f"rank{job.rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])

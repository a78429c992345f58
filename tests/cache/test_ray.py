"""`precompute` on a real Ray of one node."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import fastio
from fastio.errors import FastioWarning
from tests.cache.helpers import contents_of, manifest_of

# The dashboard's process starts even if it is not included, so its launch is taken out.
CLUSTER = """
import subprocess, sys
import ray
from ray._private.node import Node

Node.start_api_server = lambda *arguments, **options: None
cluster = ray.init(
    address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
    object_store_memory=100 << 20, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
try:
    address = cluster.address_info["gcs_address"]
    assert address.startswith("127.0.0.1:"), address
    subprocess.run([sys.executable, *sys.argv[2:], "--ray", address], check=True)
finally:
    ray.shutdown()
"""


def run_on_ray(arguments, tmp_path):
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    environment = {
        **os.environ,
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(Path(fastio.__file__).parents[1]), *sys.path]),
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps it to loopback, on any system.
    }
    with tempfile.TemporaryDirectory() as short_path:  # Its sockets' paths have a limit.
        command = [sys.executable, "-c", CLUSTER, short_path, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_ray_gives_the_cache_of_one_process(records, tmp_path, folder):
    manifest = manifest_of(
        [*records[:9], {"path": "/no/such.wav", "text": ""}, *records[9:]], tmp_path
    )
    arguments = [
        "-m",
        "fastio",
        "precompute",
        manifest,
        "--features",
        "nemo",
        "--audio",
        "--out",
        folder,
    ]
    done = run_on_ray(arguments, tmp_path)
    assert "24 rows computed" in done.stdout and "/no/such.wav" in done.stdout
    assert len(list(folder.glob("features-*/*.shard"))) == 3  # The size estimate's, and two tasks'.
    fastio.precompute(manifest, tmp_path / "whole", features="nemo", audio=True)
    assert contents_of(folder) == contents_of(tmp_path / "whole")


ENCODING = """
import os, sys
import fastio

driver = os.getpid()

def encode(batch):
    assert os.getpid() != driver
    return {"codes": (100 * batch["audio"][:, :9]).long()}

options = {"key": "codes", "drop": "audio", "sample_rate": 16000}
print(fastio.precompute(*sys.argv[1:3], fn=encode, ray=sys.argv[-1], **options)["computed"], "rows")
"""


def test_ray_runs_a_function_in_its_tasks_alone(records, tmp_path, folder):
    manifest = manifest_of([{"path": "/no/such.wav", "text": ""}, *records], tmp_path)
    assert "24 rows" in run_on_ray(["-c", ENCODING, manifest, folder], tmp_path).stdout
    with pytest.warns(FastioWarning, match="leaves out 1 of 25"):
        stored = fastio.SpeechDataset(folder)
    clips = fastio.SpeechDataset(fastio.Corpus.from_records(records), sample_rate=16000)
    for item, clip in zip(stored, clips, strict=True):
        assert torch.equal(item["codes"], (100 * clip["audio"][:9]).long())

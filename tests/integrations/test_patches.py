"""Trainers are wrapped when a sampler or monitor first exists, so each case has its own process."""

import pickle
import subprocess
import sys

import pytest

import fastio

LOADER = "fastio.Loader(range(9), lengths=range(9), batch_size=2)"
ENDS = "print([accelerator.gradient_state.end_of_dataloader for _ in loader])"


def output_of(program, given=b""):
    done = subprocess.run([sys.executable, "-c", program], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()


def test_importing_fastio_changes_nothing_and_the_first_loader_reaches_names_taken_before():
    program = f"""
import inspect, sys
from accelerate import Accelerator, skip_first_batches
accelerator = Accelerator(cpu=True)
functions = [Accelerator.prepare, Accelerator.prepare_data_loader, skip_first_batches]
def snapshot():
    return [*sys.meta_path, *vars(Accelerator).values(), *(each.__code__ for each in functions)]
before, signatures = snapshot(), [*map(inspect.signature, functions)]
import fastio
from fastio import *
list(fastio.Loader(range(9), 2))
assert snapshot() == before
loader = accelerator.prepare_data_loader({LOADER})
{ENDS}
loader = skip_first_batches(loader, 3)
{ENDS}
assert loader.device == accelerator.device
assert [*map(inspect.signature, functions)] == signatures
wrapped = snapshot()
{LOADER}
assert snapshot() == wrapped != before
"""
    assert output_of(program) == [str([False] * 4 + [True]), str([False, True])]


@pytest.mark.parametrize("making", [LOADER, "pickle.load(sys.stdin.buffer)"])
def test_accelerate_may_be_imported_after_the_loader_is_made_or_unpickled(making):
    program = f"""
import fastio, pickle, sys
loader = {making}
import accelerate
accelerator = accelerate.Accelerator(cpu=True)
assert accelerator.prepare(loader) is loader
{ENDS}
"""
    given = pickle.dumps(fastio.Loader(range(9), lengths=range(9), batch_size=2))
    assert output_of(program, given) == [str([False] * 4 + [True])]


def test_a_monitor_is_prepared_in_a_program_without_a_sampler():
    program = f"""
import accelerate, fastio, torch
accelerator = accelerate.Accelerator(cpu=True)
stock = torch.utils.data.DataLoader(range(4), 2)
loader = accelerator.prepare(fastio.monitor(stock, callback=lambda *scalars: None))
{ENDS}
loader.verdict()
"""
    assert output_of(program) == [str([False, True])]


def test_the_first_loader_may_be_made_in_fabrics_call():
    program = f"""
import fastio, lightning
def loaded():
    loader = {LOADER}
    loader.load_state_dict({{**loader.state_dict(), "epoch": 3, "progress": [[1, 4]]}})
    return loader
fabric = lightning.Fabric(accelerator="cpu")
print([batch.tolist() for batch in fabric.setup_dataloaders(loaded())])
"""
    assert output_of(program) == ["[[8]]"]

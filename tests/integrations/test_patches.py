import subprocess
import sys

LATE_IMPORT = """
import fastio
loader = fastio.Loader(range(9), lengths=range(9), batch_size=2)
import accelerate
accelerator = accelerate.Accelerator(cpu=True)
assert accelerator.prepare(loader) is loader
print([accelerator.gradient_state.end_of_dataloader for _ in loader])
"""


def test_accelerate_may_be_imported_after_the_loader_is_made():
    done = subprocess.run([sys.executable, "-c", LATE_IMPORT], capture_output=True, text=True)
    assert done.stdout == f"{[False] * 4 + [True]}\n", done.stderr

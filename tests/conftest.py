import os
import sys
from pathlib import Path

import pytest

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    # Two processes that compile librosa's kernels at once leave a cache that crashes its reader.
    os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / "build" / "numba" / worker)

DATA = Path(os.environ.get("FASTIO_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    """The folder of real speech and manifests."""
    if not DATA.is_dir():
        pytest.skip(f"no real test data at {DATA}; set FASTIO_TEST_DATA")
    return DATA.resolve()


@pytest.fixture(scope="session", autouse=True)
def keep_out_of_the_users_cache(tmp_path_factory):
    from fastio.corpus.store import opening

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTIO_CACHE_DIR", str(tmp_path_factory.mktemp("user-cache")))
        # No test should depend on how busy the machine is. Those of the index set it to 0.
        patch.setattr(opening, "MIN_SECONDS", float("inf"))
        yield


@pytest.fixture(autouse=True)
def same_draws_in_every_run():
    """A Loader without a seed takes one from torch."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def simd_level(request):
    """Runs the test on each build of the kernels."""
    from fastio import _core

    if request.param not in _core.supported_simd_levels():
        pytest.skip(f"this CPU has no {request.param}")
    before = _core.simd_level()
    _core.set_simd_level(request.param)
    yield request.param
    _core.set_simd_level(before)

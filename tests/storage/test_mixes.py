"""A Mix whose parts are remote shards."""

from itertools import islice

import numpy as np
import pytest
from torch.utils.data import Subset

from fastio import Loader, Mix
from fastio.corpus.store import columns, opening
from fastio.loader.mix import parts, remembering
from tests.storage.test_training import (  # noqa: F401
    ROWS,
    bucket,
    dataset_of,
    flat,
    rows_of,
    shards,
    write_shard,
)

RUN = {"batch_size": 8, "seed": 1, "num_workers": 0}


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_ranks_fetch_a_pass_once_in_large_requests(server, bucket, is_shuffled):  # noqa: F811
    order = np.random.default_rng(0).permutation(ROWS).tolist()
    datasets = [Subset(dataset_of(), order) if is_shuffled else dataset_of() for _ in range(2)]
    stored, rows = sum(path.stat().st_size for path in bucket.iterdir()), []
    server.clear()
    for rank, dataset in enumerate(datasets):
        loader = Loader(Mix({"all": dataset}), steps=ROWS // 16, rank=rank, world_size=2, **RUN)
        rows += rows_of(loader)
        loader.close()
    assert flat(rows) == list(range(ROWS))
    # The first window of the next pass has been begun too.
    assert server.sent_bytes < 1.2 * stored and server.sent_bytes / server.downloads > 8e5


@pytest.mark.parametrize("workers", [{"num_workers": 2}, {"num_workers": 1, "threads": False}])
def test_a_run_goes_on_remotely_or_from_a_local_copy(bucket, workers):  # noqa: F811
    def loader_of(*source, **options):
        languages = Mix(dataset_of(*source), 0.5, by="language")
        mix = Mix({"web": languages, "disk": Subset(dataset_of(bucket), range(200))})
        return Loader(mix, steps=30, **RUN | options)

    expected = rows_of(first := loader_of(**workers))
    first.set_epoch(0)
    assert rows_of(islice(first, 11)) == expected[:11]
    remote, local = loader_of(**workers), loader_of(bucket)
    for loader in (remote, local):
        loader.load_state_dict(first.state_dict())
    assert rows_of(remote) == expected[11:]
    first.close(), remote.close()
    # Local rows allow longer windows, so only the open one has the same batches.
    batches = list(local)
    assert rows_of(batches)[0] == expected[11]
    for name, row in (pair for b in batches for pair in zip(b["source"], b["ids"], strict=True)):
        assert name in ("disk", "web/de" if int(row) < 100 else "web/en")


def test_remembered_passes_are_never_stale(bucket, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FASTIO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(opening, "MIN_ROWS", 1)
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 4)
    order = np.random.default_rng(0).permutation(ROWS).tolist()

    def plans():
        whole, found = dataset_of(), []
        for mix in (
            Mix({"all": whole}),
            Mix({"all": dataset_of(segment_samples=24_000)}),
            Mix({"all": dataset_of(max_duration=1)}),
            Mix({"all": Subset(whole, order[:500])}),
            Mix({"all": Subset(whole, order[-500:])}),
            Mix(whole, by="language"),
            Mix(Subset(whole, order), by="language"),
        ):
            loader = Loader(mix, steps=9, **RUN)
            found.append((mix.hours, list(loader.batch_sampler), loader.state_dict()))
        return found

    def check():
        monkeypatch.setattr(remembering, "MIN_ROWS", ROWS + 1)
        expected = plans()
        monkeypatch.setattr(remembering, "MIN_ROWS", 1)
        assert plans() == expected
        with monkeypatch.context() as second_start:
            second_start.setattr(parts, "_layout", lambda _: pytest.fail("not remembered"))
            second_start.delattr(parts, "total")
            assert plans() == expected
        return expected

    before = check()
    for path in (tmp_path / "cache/mix-parts-v1").iterdir():
        path.write_bytes(path.read_bytes()[:-8])
    assert check() == before
    (bucket / "7.tar").unlink()
    write_shard(bucket / "7.tar", 2000)
    assert check()[0][0] != before[0][0]

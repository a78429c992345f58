"""Checks what the ranks of a real torchrun job saw."""

import pytest
import torch

from tests.distributed.job import ROWS, Job

ALL_ROWS = list(range(ROWS))
CASES = [
    "budget",
    "batch_size",
    "one_row_batches",
    "bad_file",
    "one_clip",
    "equal_lengths",
    "over_budget",
]


def flat(shares):
    return sorted(row for batches in shares for rows in batches for row in rows)


def distinct_rows(case):
    return {"one_clip": [0], "bad_file": ALL_ROWS[:50] + ALL_ROWS[51:]}.get(case, ALL_ROWS)


def check_epochs(ranks, case="budget"):
    rows = distinct_rows(case)
    repeats = -len(rows) % len(ranks) if case in ("one_clip", "one_row_batches") else 0
    epochs = list(zip(*(rank["epochs"] for rank in ranks), strict=True))
    for shares in epochs:
        assert {len(share) for share in shares} == {rank["length"] for rank in ranks}
        assert len({len(share) for share in shares}) == 1
        assert (sorted(set(flat(shares))), len(flat(shares))) == (rows, len(rows) + repeats)
        assert case != "over_budget" or any([7] in share for share in shares)
    assert len(epochs) == 1 or case == "one_clip" or epochs[0] != epochs[1]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("framework", ["torch", "accelerate", "lightning", "transformers"])
def test_ranks_take_equal_steps_and_each_row_once(seen, framework, case):
    check_epochs([rank[case] for rank in seen(f"{framework}.table")], case)


@pytest.mark.parametrize("scenario", ["torch.built_early", "lightning.fabric"])
def test_sharding_survives_an_early_start_and_fabrics_wrapper(seen, scenario):
    check_epochs(seen(scenario))


def test_the_seed_is_rank_0s_unless_that_rank_never_asks(seen):
    def draws(seed):
        generator = torch.Generator().manual_seed(seed)
        return torch.empty((), dtype=torch.int64).random_(generator=generator).item()

    for rank, outcome in enumerate(seen("torch.seeds")):
        assert outcome == [draws(100), draws(101), rank == 1]


def test_resuming_from_every_step_gives_the_same_bytes(seen):
    ranks = seen("torch.resume")
    for rank in ranks:
        assert rank["states"] == ranks[0]["states"]
        steps = len(rank["states"])
        for done, batches in enumerate(rank["resumed"], 1):
            assert batches == rank["expected"][done : steps + 1]


def test_another_world_size_deals_out_the_rest(seen):
    ranks = seen("torch.other_world_size")
    assert flat([ranks[0]["done"], *(rank["rest"] for rank in ranks)]) == ALL_ROWS


@pytest.mark.parametrize("case", CASES)
def test_gather_for_metrics_counts_each_row_once(seen, case):
    for rank in seen("accelerate.table"):
        assert sorted(rank[case]["gathered"]) == sorted(2 * distinct_rows(case))
        assert len(rank[case]["texts"]) == 2 * len(distinct_rows(case))


def test_gather_for_metrics_leaves_out_substitutes(seen):
    for rank in seen("accelerate.substitutes"):
        assert sorted(rank["rows"]) == [row for row in ALL_ROWS if row % 5]
        assert rank["scalars"] == rank["rows"]
        assert len(set(rank["ids"])) == len(rank["ids"]) == len(rank["rows"])


def test_accumulation_ends_with_the_epoch_and_the_schedule_with_training(seen):
    for rank in seen("accelerate.schedule"):
        syncs = rank["stock"]["syncs"]
        assert len(syncs) // 2 % 4  # Or the last step would sync anyway.
        assert rank["fastio"]["syncs"] == rank["read_late"]["syncs"] == syncs
        line = [1 - (update + 1) / sum(syncs) for update in range(sum(syncs))]
        for name in ("stock", "fastio", "read_late"):
            assert rank[name]["rates"] == pytest.approx(line, abs=1e-9), name


def test_accelerate_chooses_the_device(seen):
    assert seen("accelerate.placement")[0] == ["meta", "cpu"]


def test_accelerates_saved_state_holds_the_position(seen):
    assert all(rest == resumed for rest, resumed in seen("accelerate.saved_state"))


def test_skip_first_batches_keeps_the_epoch_and_its_end(seen):
    for rank in seen("accelerate.resume"):
        assert rank["resumed"] == rank["expected"][3:]
        assert rank["ends"].index(True) == len(rank["ends"]) - 1


@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_a_foreign_dataset_is_sharded_as_under_dataloader(seen, framework):
    ranks = seen(f"{framework}.foreign")
    assert all(stock == ours for stock, ours in ranks)
    assert ranks[0] != ranks[1]


def test_what_would_lose_rows_or_hang_under_accelerate_is_refused(seen):
    for splitting, twice, shapes in seen("accelerate.refusals"):
        assert "unset split_batches" in splitting
        assert "would lose rows" in twice
        assert "pad_across_processes" in shapes


@pytest.mark.parametrize("framework", ["lightning", "transformers"])
def test_a_trainer_resumes_from_every_step(seen, framework):
    for rank in seen(f"{framework}.resume"):
        expected = rank["expected"]
        assert len(expected) >= 4
        assert rank["resumed"] == [expected[step:] for step in range(1, len(expected))]


def test_lightning_validates_and_predicts_each_row_once(seen):
    assert flat(seen("lightning.validation")) == ALL_ROWS
    for shares in zip(*seen("lightning.predict"), strict=True):
        assert flat(shares) == [row + 1000 for row in ALL_ROWS]


def test_evaluate_gives_the_same_metrics_as_on_one_rank(seen):
    from tests.distributed.under_transformers import run_evaluate

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As the ranks have, so that sums are taken in the same order.
    try:
        alone = run_evaluate(Job(seen.folder))
    finally:
        torch.set_num_threads(threads)
    assert [rows for rows, _, _ in alone] == [[101] * 3, [101] * 3, [1] * 3, [6] * 3]
    assert all(rank == alone for rank in seen("transformers.evaluate"))


def test_a_seq2seq_trainer_predicts_before_it_has_trained(seen):
    assert set(seen("transformers.seq2seq_before_training")) == {11}


def test_a_monitored_loader_is_sharded(seen):
    planned, stock = zip(*seen("accelerate.monitored"), strict=True)
    assert flat(planned) == ALL_ROWS
    for shares in (stock, *zip(*seen("lightning.monitored"), strict=True)):
        assert flat(shares) == list(range(96))


def test_the_ranks_of_one_replica_get_the_same_batches_under_lightning(seen):
    first, *others = seen("lightning.tensor_parallel")
    assert all(other == first for other in others)
    assert [flat([batches]) for batches in first] == [ALL_ROWS] * 2


def test_the_ranks_of_one_replica_get_the_same_batches_under_accelerate(seen):
    ranks, trainers = (seen(f"{name}.tensor_parallel") for name in ("accelerate", "transformers"))
    if ranks[0] is None:
        pytest.skip("this release of Accelerate has no tensor parallelism")
    assert all(rank == ranks[0] for rank in ranks)
    assert all(rank == trainers[0] for rank in trainers)
    assert flat([ranks[0]["rows"]]) == flat([ranks[0]["stock"]]) == ALL_ROWS
    assert "remove rank and world_size" in ranks[0]["refusal"]
    assert (flat([trainers[0]["rows"]]), trainers[0]["evaluated"]) == (ALL_ROWS, [21] * 3)

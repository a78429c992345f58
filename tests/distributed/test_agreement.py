"""Ranks of a real torchrun job share each epoch, or get an error."""

import pytest

from tests.distributed.test_jobs import ALL_ROWS, flat


def test_a_new_loader_in_each_epoch_gives_new_batches_and_the_run_repeats(seen):
    first, second = zip(*seen("torch.new_loaders"), strict=True)
    assert first == second
    epochs = list(zip(*first, strict=True))
    assert [flat(shares) for shares in epochs] == [ALL_ROWS] * 3
    assert len(set(map(str, epochs))) == 3


@pytest.mark.parametrize(
    "case", ["once", "thrice", "last_rank", "kept_and_spare", "then_set_epoch", "one_batch"]
)
def test_a_look_on_one_rank_costs_the_epoch_no_row(seen, case):
    assert flat(rank[case] for rank in seen("torch.looks")) == ALL_ROWS


def test_a_loop_of_looks_moves_on_with_the_ranks_in_step(seen):
    steps = [flat([batches]) for batches in zip(*seen("torch.loop_of_looks"), strict=True)]
    assert all(len(set(rows)) == len(rows) for rows in steps)
    assert len(set(map(str, steps))) > 3


def test_ranks_in_different_epochs_get_an_error_if_that_changes_their_batches(seen):
    ranks = seen("torch.disagreements")
    assert all("not in the same epoch" in message for rank in ranks for message in rank[:3])
    assert [rank[3] for rank in ranks] == [None] * len(ranks)


def test_evaluation_on_rank_0_alone_is_refused_with_the_remedy(seen):
    ranks = seen("torch.alone")
    assert "pass world_size=1" in ranks[0]["refusal"]
    assert flat([ranks[0]["whole"]]) == flat(rank["together"] for rank in ranks) == ALL_ROWS


def test_slow_ranks_are_not_refused(seen):
    for shares in zip(*seen("torch.slow_ranks"), strict=True):
        assert flat(shares) == ALL_ROWS


def test_a_rank_that_begins_late_is_waited_for(seen):
    for shares in zip(*seen("torch.late_ranks"), strict=True):
        assert flat(shares) == ALL_ROWS


def test_ranks_with_other_settings_are_refused_without_waiting_for_the_time_out(seen):
    assert all("other rows or settings" in message for message in seen("torch.other_settings"))


def test_other_seeds_or_epochs_are_refused_in_the_first_steps(seen):
    for rank, (seeds, epochs) in enumerate(seen("torch.stopped_early")):
        assert f"Rank {rank} is at seed {42 + rank}, and" in seeds
        assert f"Rank {rank} is at epoch {rank} of seed 0" in epochs


def test_a_rank_that_is_a_step_short_holds_up_no_collective(seen):
    assert flat(seen("torch.uneven")) == ALL_ROWS


def test_a_pass_after_the_group_is_destroyed_is_refused_with_the_remedy(seen):
    assert all("pass world_size=1" in message for message in seen("after_the_group"))


def test_a_bucket_sampler_in_a_stock_dataloader_trains_under_lightning(seen):
    for name in ("lightning", "fabric"):
        first, second = zip(*(rank[name] for rank in seen("lightning.stock_loader")), strict=True)
        assert flat(first) == flat(second) == ALL_ROWS
        assert first != second

import json
import pickle

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, RandomSampler, Subset

import fastio
from fastio.dataset import build
from fastio.errors import SettingError
from tests.loading.helpers import assert_same_batches, dataset_of, rows_of, vits_dataset


def budgeted(dataset, **options):
    return fastio.Loader(dataset, **{"max_batch_seconds": 5, "shuffle": True, "seed": 1, **options})


def test_batches_are_bit_identical_for_any_thread_count(records):
    dataset = vits_dataset(records)
    alone = budgeted(dataset, num_workers=0)
    expected = [*alone, *alone, *alone]
    for workers in (1, 2, 7):
        loader = budgeted(dataset, num_workers=workers)
        assert_same_batches([*loader, *loader, *loader], expected)


def test_kept_batches_and_views_stay_intact_while_buffers_are_reused(records):
    loader = budgeted(vits_dataset(records), max_batch_seconds=12)
    kept, copies = [], []
    for batch in loader:
        kept.append({"spec": batch["spec"][1:, 5:], "audio": batch["audio"].numpy()})
        copies.append(pickle.loads(pickle.dumps(kept[-1])))
    addresses = [batch["spec"].data_ptr() for _ in range(10) for batch in loader]
    assert len(set(addresses)) < len(addresses) / 2
    for batch, copy in zip(kept, copies, strict=True):
        assert torch.equal(batch["spec"], copy["spec"])
        assert (batch["audio"] == copy["audio"]).all()


def test_every_epoch_has_each_row_once_within_budget_in_a_new_order(records):
    loader = budgeted(dataset_of(records))
    epochs = [list(loader) for _ in range(3)]
    for batches in epochs:
        assert len(batches) == len(loader)
        assert sorted(row for rows in rows_of(batches) for row in rows) == list(range(41))
        assert max(batch["audio"].numel() for batch in batches) <= 5 * 22050
    assert rows_of(epochs[0]) != rows_of(epochs[1]) != rows_of(epochs[2])
    stats = loader.stats()
    assert (stats["batches"], stats["rows"], stats["budget_overruns"]) == (3 * len(loader), 123, 0)
    padded_samples = sum(batch["audio"].numel() for batches in epochs for batch in batches)
    assert stats["padded_seconds"] == pytest.approx(padded_samples / 22050)


def test_token_and_transducer_budgets_hold(records):
    loader = budgeted(vits_dataset(records), max_batch_tokens=150, max_batch_cost=130)
    for batch in loader:
        assert batch["tokens"].numel() <= 150
        assert batch["tokens"].numel() * batch["audio"].shape[1] / 22050 <= 130


def test_wrong_manifest_durations_cut_nothing_and_overruns_are_counted(records):
    loader = budgeted(dataset_of([{**record, "duration": 0.25} for record in records]))
    batches = list(loader)
    overruns = sum(batch["audio"].numel() > 5 * 22050 for batch in batches)
    assert loader.stats()["budget_overruns"] == overruns > 0
    assert loader.stats()["audio_seconds"] == pytest.approx(
        dataset_of(records).corpus.durations.sum()
    )


def test_batch_size_alone_behaves_as_in_dataloader(records):
    dataset = dataset_of(records)
    assert rows_of(fastio.Loader(dataset, 16)) == list(DataLoader(range(41), 16, collate_fn=list))
    assert sorted(map(len, rows_of(fastio.Loader(dataset, 16, True)))) == [9, 16, 16]
    assert list(map(len, rows_of(fastio.Loader(dataset, 16, True, drop_last=True)))) == [16, 16]
    assert len(fastio.Loader(dataset)) == 41
    assert next(iter(fastio.Loader(dataset, batch_size=None)))["audio"].ndim == 1


def test_the_default_seed_follows_torch(records):
    def order(seed):
        torch.manual_seed(seed)
        return rows_of(budgeted(dataset_of(records), seed=None))

    assert order(3) == order(3) != order(4)


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_agree_despite_different_global_seeds(records, world_size):
    shares = []
    for rank in range(world_size):
        torch.manual_seed(rank)
        loader = budgeted(dataset_of(records), seed=None, rank=rank, world_size=world_size)
        shares.append(rows_of(loader))
    assert len(set(map(len, shares))) == 1
    assert sorted(row for share in shares for rows in share for row in rows) == list(range(41))


def test_a_callers_sampler_gives_dataloaders_order(records):
    dataset = dataset_of(records)
    runs = []
    for kind in (fastio.Loader, DataLoader):
        torch.manual_seed(0)
        loader = kind(dataset, 8, sampler=RandomSampler(dataset), collate_fn=fastio.collate)
        runs.append([*loader, *loader])
    assert_same_batches(*runs)


def halve_mel(batch):
    return {**batch, "mel": batch["mel"] / 2}


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_a_stock_dataloader_rebuilt_from_its_parts_gives_the_same_batches(records, context):
    options = {"pad_values": {"mel": -11.5, "tokens": 7}, "transform": halve_mel}
    expected = list(budgeted(vits_dataset(records), **options))
    loader = budgeted(vits_dataset(records), **options)
    rebuilt = DataLoader(
        loader.dataset,
        batch_sampler=loader.batch_sampler,
        collate_fn=loader.collate_fn,
        num_workers=1 if context else 0,
        multiprocessing_context=context,
    )
    assert_same_batches(rebuilt, expected)


@pytest.mark.parametrize("preset", ["nemo", "lhotse"])
def test_pad_values_override_by_key(records, preset):
    dataset = dataset_of(records[:4], features=preset, tokenizer=fastio.Characters())
    pad_values = {"features": -3.5, "tokens": 99}
    [batch] = fastio.Loader(dataset, 4, pad_values=pad_values)
    assert_same_batches([batch], [fastio.collate(list(dataset), pad_values=pad_values)])
    values = batch["features"] if preset == "lhotse" else batch["features"].mT
    for row, frames in enumerate(batch["features_lens"]):
        assert (values[row, frames:] == -3.5).all()
        assert (values[row, :frames] != -3.5).all()
        assert set(batch["tokens"][row, batch["tokens_lens"][row] :].tolist()) <= {99}


def test_a_callers_collate_fn_gets_unpadded_items(records):
    dataset = vits_dataset(records)
    items = next(iter(fastio.Loader(dataset, 3, collate_fn=list)))
    assert_same_batches(items, [dataset[0], dataset[1], dataset[2]])
    assert items[0]["mel"].shape == (80, items[0]["mel_lens"])


def test_subsets_and_concatenations_are_planned(records):
    first, second = vits_dataset(records[:20]), vits_dataset(records[20:])
    dataset = Subset(ConcatDataset([Subset(first, range(5, 20)), second]), range(35, 2, -1))
    loader, twin = budgeted(dataset), budgeted(dataset)
    batches = list(loader)
    assert sum(len(batch["ids"]) for batch in batches) == 33
    assert max(batch["audio"].numel() for batch in batches) <= 5 * 22050
    assert_same_batches(
        batches, DataLoader(dataset, batch_sampler=twin.batch_sampler, collate_fn=fastio.collate)
    )


def test_resume_counts_batches_delivered_not_prefetched(records):
    dataset = dataset_of(records)
    reference = budgeted(dataset)
    expected = [*reference, *reference]
    interrupted = budgeted(dataset, num_workers=4)
    batches = iter(interrupted)
    for step in range(1, len(reference) + 1):
        next(batches)
        resumed = budgeted(dataset, num_workers=1)
        resumed.load_state_dict(json.loads(json.dumps(interrupted.state_dict())))
        rest = [*resumed, *resumed]
        assert_same_batches(rest, expected[step:])


def test_device_moves_every_tensor(records):
    batch = next(iter(fastio.Loader(vits_dataset(records), 2, device="meta")))
    assert {value.device.type for value in batch.values() if torch.is_tensor(value)} == {"meta"}
    assert batch["text"] == [record["text"] for record in records[:2]]


def test_a_foreign_dataset_is_loaded_as_dataloader_does():
    runs = []
    for kind in (fastio.Loader, DataLoader):
        torch.manual_seed(0)
        runs.append(list(kind([{"x": n} for n in range(20)], 3, shuffle=True)))
    assert_same_batches(*runs)


def test_a_foreign_dataset_with_lengths_gets_a_budget_and_padding_but_no_keys():
    texts = [{"input_ids": [5] * n, "labels": [6] * n} for n in range(1, 9)]
    loader = fastio.Loader(texts, lengths=lambda item: len(item["labels"]), max_batch_length=16)
    batches = list(loader)
    assert sum(int((batch["input_ids"] == 5).sum()) for batch in batches) == 36
    for batch in batches:
        assert batch.keys() == {"input_ids", "labels"}
        assert batch["labels"].numel() <= 16
        assert torch.equal(batch["labels"] == -100, batch["input_ids"] == 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_batch_seconds": 5, "sampler": range(3)}, "a sampler was given"),
        ({"max_batch_length": 5}, "use max_batch_seconds"),
        ({"max_batch_tokens": 5}, "tokenizer"),
        ({"lengths": [1, 2]}, "has 41 rows"),
        ({"pad_values": {"audio": 1}, "collate_fn": list}, "pad_values is for fastio.collate"),
        ({"pad_values": {"mel": 1}}, "'mel'"),
        ({"backend": "magic"}, "backend"),
        ({"threads": 4}, "num_workers counts them"),
        ({"threads": True, "worker_init_fn": print}, "do not apply to threads"),
        ({"threads": False, "max_prefetch_bytes": 1}, "is for threads"),
        ({"num_workers": 0, "timeout": 1}, "timeout needs"),
        ({"uneven": "allow", "batch_size": None}, "turns batching off"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(records, options, message):
    with pytest.raises(SettingError, match=message):
        next(iter(fastio.Loader(dataset_of(records), **options)))


def test_pad_values_for_a_fixed_length_preset_are_refused(records):
    with pytest.raises(SettingError, match="fixed length"):
        fastio.Loader(dataset_of(records, features="whisper"), pad_values={"features": 0})


def test_options_are_attributes_that_cannot_be_changed_to_no_effect(records):
    loader = budgeted(dataset_of(records), batch_size=4, transform=halve_mel)
    assert (loader.max_batch_seconds, loader.batch_size, loader.seed) == (5, 4, 1)
    assert (loader.transform, loader.uneven, loader.lengths) == (halve_mel, "fill", None)
    with pytest.raises(SettingError, match="cannot be changed"):
        loader.max_batch_seconds = 9
    with pytest.raises(SettingError, match="a sampler was given"):
        fastio.Loader(loader.dataset, batch_sampler=loader.batch_sampler, max_batch_seconds=9)


def test_a_collate_fn_assigned_between_epochs_is_used(records):
    loader = budgeted(dataset_of(records))
    list(loader)
    loader.collate_fn = len
    assert sum(loader) == 41


@pytest.fixture
def stamps(monkeypatch):
    """The (epoch, seed) of each batch of rows that any SpeechDataset builds."""
    seen, key_of = set(), build._epoch_key

    def noting(seed, epoch):
        seen.add((epoch, seed))
        return key_of(seed, epoch)

    monkeypatch.setattr(build, "_epoch_key", noting)
    return seen


@pytest.mark.parametrize("rebuilt", [False, True])
def test_epoch_and_seed_reach_the_dataset_through_wrappers(records, stamps, rebuilt):
    parts = [dataset_of(records[:20]), dataset_of(records[20:])]
    loader = budgeted(Subset(ConcatDataset(parts), range(3, 40)), seed=7, num_workers=0)
    loader.set_epoch(4)
    if rebuilt:
        loader = DataLoader(
            loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
        )
    list(loader)
    assert stamps == {(4, 7)}


@pytest.mark.parametrize("options", [{}, {"threads": False, "num_workers": 0}])
def test_epoch_and_seed_reach_the_dataset_under_a_callers_sampler(records, stamps, options):
    dataset = dataset_of(records)
    sampler = DistributedSampler(dataset, num_replicas=2, rank=0)
    loader = fastio.Loader(dataset, 8, sampler=sampler, seed=7, **options)
    for name_epoch, epoch in [(None, 0), (None, 1), (sampler, 5), (loader, 5), (None, 6)]:
        stamps.clear()
        if name_epoch is not None:
            name_epoch.set_epoch(epoch)
        list(loader)
        assert stamps == {(epoch, 7)}


def test_speech_in_worker_processes_gives_the_same_batches_and_totals(records):
    loaders = [budgeted(vits_dataset(records), threads=t, num_workers=1) for t in (True, False)]
    assert_same_batches(*([*loader, *loader] for loader in loaders))
    assert loaders[1].stats()["audio_seconds"] == loaders[0].stats()["audio_seconds"] > 0


@pytest.mark.parametrize("kind", [fastio.Loader, DataLoader])
def test_a_collate_fn_may_change_and_sort_its_items(records, kind):
    def reversed_and_silent(items):
        for item in items:
            item["audio"] = item["audio"] * 0
        items.sort(key=lambda item: -item["index"])
        del items[0]
        return fastio.collate(items)

    batch = next(iter(kind(dataset_of(records), 4, collate_fn=reversed_and_silent)))
    assert batch["index"].tolist() == [2, 1, 0]
    assert not batch["audio"].any()


def test_concatenated_datasets_must_agree(records):
    def joined(first, second):
        parts = [dataset_of(records[:3], **first), dataset_of(records[3:5], **second)]
        return fastio.Loader(ConcatDataset(parts))

    with pytest.raises(SettingError, match=r"rates \[16000, 22050\]"):
        joined({}, {"sample_rate": 16000})
    with pytest.raises(SettingError, match="same outputs"):
        joined({"features": "vits-mel"}, {"features": "hifigan"})

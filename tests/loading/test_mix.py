"""The batches of a Mix, where it meets other features."""

import copy
import json
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset
from typer.testing import CliRunner

import fastio
from fastio import Loader, Mix
from fastio.augment import Gain
from fastio.cli import app
from fastio.errors import AudioError, SettingError
from tests.loading.helpers import assert_same_batches, dataset_of, write_clips

RUN = {"steps": 24, "max_batch_seconds": 4, "seed": 3}


def halves(records, **options):
    others = [record | {"speaker": record["speaker"] + "2"} for record in records[20:]]
    return {"one": dataset_of(records[:20], **options), "two": dataset_of(others, **options)}


def check_sources(batches, parts):
    ids = {name: {row.id for row in part.corpus} for name, part in parts.items()}
    for batch in batches:
        assert all(i in ids[name] for i, name in zip(batch["ids"], batch["source"], strict=True))
    assert {name for batch in batches for name in batch["source"]} == set(parts)


@pytest.mark.parametrize(
    "workers",
    [
        {"num_workers": 0},
        {"num_workers": 2},
        {"num_workers": 2, "threads": False, "persistent_workers": True},
    ],
)
def test_resuming_gives_the_same_bits(records, workers):
    reference = fastio.Reference(by="speaker")
    parts = halves(records, augment=Gain(db=(-9, 9)), reference=reference, cache="memory")
    mix, options = Mix(parts, {"one": 2, "two": 1}), RUN | {"max_batch_seconds": 8}
    unbroken = Loader(mix, num_workers=0, **options)
    expected = [*unbroken, *unbroken]
    check_sources(expected, parts)
    first = Loader(mix, **options, **workers)
    begun = list(islice(first, 9))
    resumed = Loader(mix, **options | {"seed": None}, **workers)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert_same_batches([*begun, *resumed, *resumed], expected)
    assert resumed.stats()["parts"] == {
        name: pytest.approx(totals) for name, totals in unbroken.stats()["parts"].items()
    }
    hours = sum(totals["hours"] for totals in unbroken.stats()["parts"].values())
    assert hours * 3600 == pytest.approx(
        sum(b["audio_lens"].sum().item() for b in expected) / 22050, 1e-4
    )


def test_a_pass_that_is_left_early_loses_no_rows(records):
    mix = Mix(halves(records))
    expected = [batch["ids"] for batch in Loader(mix, **RUN | {"steps": 64})]
    loader = Loader(mix, num_workers=2, **RUN)
    given = list(islice(loader, 20))  # By then the next pass has been planned.
    given += islice(kept := iter(loader), 20)
    loader.set_epoch(2)
    assert [batch["ids"] for batch in [*given, *loader]] == expected
    kept.close()


@pytest.mark.parametrize("taken", [1, 3])
def test_an_iterator_that_is_kept_loses_no_rows(records, taken):
    mix = Mix(halves(records))
    expected = [batch["ids"] for batch in Loader(mix, **RUN | {"steps": taken + 53})]
    loader = Loader(mix, num_workers=2, **RUN)
    given = [*islice(kept := iter(loader), taken), *islice(loader, 5), *loader, *loader]
    assert [batch["ids"] for batch in given] == expected
    kept.close()


def test_a_peek_inside_the_loop_changes_nothing(records):
    mix = Mix(halves(records))
    expected = [batch["ids"] for batch in Loader(mix, **RUN | {"steps": 48})]
    loader, given = Loader(mix, num_workers=2, **RUN), []
    for batch in loader:
        given.append(batch["ids"])
        if len(given) in (1, 5, 23):
            next(iter(loader))
    assert given + [batch["ids"] for batch in loader] == expected


def test_each_pass_of_a_part_draws_anew(records):
    mix = Mix({"one": dataset_of(records[:1], augment=Gain(db=(-9, 9)))})
    peaks = [row.max().item() for batch in Loader(mix, 2, steps=4) for row in batch["audio"]]
    assert len(set(peaks)) == 8


def test_speakers_keep_their_numbers_when_a_part_is_put_first(records):
    def numbers_in(loader):
        pairs = (zip(batch["ids"], batch["speaker"].tolist(), strict=True) for batch in loader)
        return {pair for each in pairs for pair in each}

    parts = halves(records)
    first = Loader(Mix({"two": parts["two"]}), **RUN)
    before = numbers_in(first)
    loader = Loader(mix := Mix(parts), **RUN)
    next(iter(loader))
    loader.load_state_dict(first.state_dict())
    after = numbers_in(loader)
    speakers = {row.id: row.speaker for part in parts.values() for row in part.corpus}
    assert before & after and {number for _, number in after} == set(range(6))
    assert all(mix.speaker_map[speakers[name]] == number for name, number in before | after)


def test_a_chosen_map_is_never_changed(records):
    one = dataset_of(records[:3])
    corpus = fastio.Corpus.from_records(records[3:4], speaker_map={"b": 7})
    with pytest.raises(SettingError, match="the same speaker_map"):
        Loader(Mix({"one": one, "two": fastio.SpeechDataset(corpus)}), **RUN)


def test_rows_without_a_share_are_no_references(records):
    marked = [r | {"role": "test" if n % 4 == 0 else "train"} for n, r in enumerate(records)]
    dataset = dataset_of(marked, reference=fastio.Reference(by="speaker"))
    by_column = Mix(dataset, {"train": 1, "test": 0}, by="role")
    kept = [row for row in range(len(records)) if row % 4]
    subsets = Mix({"a": Subset(dataset, kept[:9]), "b": ConcatDataset([Subset(dataset, kept[9:])])})
    for mix in (by_column, subsets):
        batches = list(Loader(mix, 4, steps=16))
        for key in ("index", "reference_index"):
            assert {row for batch in batches for row in batch[key].tolist()} <= set(kept)


def test_sources_follow_the_rows_that_are_left(tmp_path):
    records = write_clips(tmp_path, 30)
    for record in records[::7]:
        Path(record["path"]).write_bytes(b"not audio")
    parts = halves(records, on_error="skip", sample_rate=22050)
    batches = list(loader := Loader(Mix(parts), 3, steps=20, seed=0))
    check_sources(batches, parts)
    assert len(batches) == 20 and loader.stats()["skipped_rows"]


def test_a_run_goes_on_after_its_bad_file_is_repaired(tmp_path):
    records = write_clips(tmp_path, 40)
    sound = (path := Path(records[5]["path"])).read_bytes()
    path.write_bytes(b"not audio")

    def loader():
        return Loader(Mix(halves(records, sample_rate=22050)), 2, steps=20, seed=0, num_workers=0)

    first, given = loader(), []
    with pytest.raises(AudioError):
        for batch in first:
            given += batch["ids"]
    path.write_bytes(sound)
    (resumed := loader()).load_state_dict(first.state_dict())
    given += [name for batch in resumed for name in batch["ids"]]
    assert len(given) == 40 and path.stem in given


class Louder(fastio.SpeechDataset):
    def __getitem__(self, index):
        item = super().__getitem__(index)
        item["audio"] = item["audio"] * 2
        return item


def test_every_route_names_the_sources(records, tmp_path):
    corpus = fastio.Corpus.from_records(records[:12])
    dataset = fastio.SpeechDataset(corpus, features="vits-mel", tokenizer=fastio.Characters())
    routes = [
        (Louder(corpus), {}),
        (fastio.cached(dataset, tmp_path / "cached", key="1"), {}),
        (dataset, {"backend": "torch", "device": "cpu"}),
        (dataset, {"collate_fn": lambda items: fastio.collate(list(items))}),
        (dataset, {"max_batch_tokens": 90, "pad_to_seconds": 0.5, "transform": dict}),
    ]
    speakers = {row.id: row.speaker for row in corpus}
    for each, options in routes:
        for batch in Loader(Mix(each, by="speaker"), 3, steps=3, **options):
            assert batch["source"] == [speakers[name] for name in batch["ids"]]


def test_a_trainer_can_rebuild_the_loader(records):
    mix = Mix(halves(records, augment=Gain(db=(-9, 9))))
    loader = Loader(mix, **RUN)
    twin, other = copy.deepcopy(loader), copy.deepcopy(loader)
    expected = list(loader)
    assert_same_batches(Loader(twin.dataset, batch_sampler=twin.batch_sampler, **RUN), expected)
    stock = DataLoader(other.dataset, batch_sampler=other.batch_sampler, collate_fn=fastio.collate)
    assert_same_batches(stock, expected)
    assert_same_batches(Loader(mix, **RUN).after_steps(5), expected[5:])


def test_segments_count_by_what_is_cut(records):
    mix = Mix(halves(records, segment_samples=4096), {"one": 3, "two": 1})
    sources = Counter(name for batch in Loader(mix, 4, steps=100) for name in batch["source"])
    assert sources["one"] == pytest.approx(300, abs=15)


def test_the_report_shows_each_part(records, tmp_path):
    loader, log = Loader(Mix(halves(records)), **RUN), tmp_path / "run.jsonl"
    for batch in fastio.monitor(loader, log=log):
        torch.sum(batch["audio"])
    result = CliRunner().invoke(app, ["report", str(log), "--html", str(tmp_path / "run.html")])
    for name, totals in loader.stats()["parts"].items():
        shown = f"{totals['hours']:.2f} h, {totals['passes']:.2f} passes"
        assert f"Part '{name}'" in result.output and shown in result.output
        assert shown in (tmp_path / "run.html").read_text()

"""Short runs of the Hugging Face Trainer. tests/peers runs them on the oldest release too."""

import json
from types import SimpleNamespace

import accelerate
import pytest
import torch
import transformers

import fastio
from fastio.diagnose.runs import read_log
from fastio.errors import SettingError
from fastio.integrations.hf import TrainerMixin, speech_dataset
from tests.distributed.under_transformers import (
    FastTrainer,
    Recording,
    arguments,
    speech,
    tiny_model,
)
from tests.loading.helpers import dataset_of, write_clips


@pytest.fixture
def job(tmp_path):
    records = write_clips(tmp_path, 16, rate=8000, seconds=(0.2, 1.0))
    return SimpleNamespace(folder=tmp_path, records=records, dataset=dataset_of)


@pytest.mark.parametrize("accumulated", [1, 2])
def test_a_run_goes_on_from_every_step_and_twice_in_a_row(job, accumulated):
    def trained(name, start=None):
        args = arguments(job, name, save_strategy="steps", save_steps=1, save_only_model=True)
        args.gradient_accumulation_steps, args.per_device_train_batch_size = accumulated, 4
        log = job.folder / f"{name}.jsonl"
        trainer = FastTrainer(tiny_model(), args, None, speech(job, 16), log=log)
        trainer.train(start and str(job.folder / start))
        assert len(read_log(log).ranks[0]) == len(trainer.digests)
        return trainer.digests

    whole, updates = trained("whole"), 8 // accumulated
    assert len(set(whole)) > 4
    for step in range(1, updates):
        assert trained(f"from{step}", f"whole/checkpoint-{step}") == whole[step * accumulated :]
        if step + 1 < updates:
            again = trained(f"again{step}", f"from{step}/checkpoint-{step + 1}")
            assert again == whole[(step + 1) * accumulated :]


def test_a_trainer_without_the_mixin_goes_on_in_the_right_epoch(job):
    def trained(start=None):
        args = arguments(job, "plain", save_strategy="steps", save_steps=5, save_only_model=True)
        loader = fastio.Loader(speech(job, 16), 4, shuffle=True, seed=0)
        trainer = Recording(torch.nn.Linear(1, 1), args, train_dataset=loader.dataset)
        trainer.get_train_dataloader = lambda: loader
        trainer.train(start)
        return trainer.digests

    assert trained()[5:] == trained(str(job.folder / "plain" / "checkpoint-5"))


def rows_trained(job, start=None, *, options=None, **plan):
    saving = {"save_strategy": "no" if start else "steps", "save_steps": 2, "save_only_model": True}
    args = arguments(job, "sizes", **saving, **options or {})
    plan = {"batch_size": 2, "seed": 0, "lengths": range(16), **plan}
    loader = fastio.Loader([{"index": row} for row in range(16)], shuffle=True, **plan)
    trainer = Recording(torch.nn.Linear(1, 1), args, train_dataset=loader.dataset)
    trainer.get_train_dataloader = lambda: loader
    trainer.train(start and str(job.folder / "sizes" / f"checkpoint-{start}"))
    return [rows for epoch in trainer.epochs.values() for rows in epoch]


def test_a_checkpoint_from_within_an_epoch_is_refused_other_batches(job):
    whole, two_ranks = rows_trained(job), {"rank": 0, "world_size": 2}
    for step, change, cause in [
        (4, two_ranks, "world_size"),  # The Trainer would take the epoch for finished.
        (2, {**two_ranks, "batch_size": 1}, "world_size, batch_size"),  # As many steps as before.
        (2, {"lengths": range(16, 0, -1)}, "lengths"),
        (2, {"options": {"gradient_accumulation_steps": 2}}, "its steps differ"),
        (8, {"batch_size": 3}, "batch_size"),  # It would skip into an epoch that has not begun.
    ]:
        with pytest.raises(SettingError, match=f"{cause}.*ignore_data_skip=True"):
            rows_trained(job, step, **change)
    assert rows_trained(job, 2, seed=1) == whole[2:]
    afresh = rows_trained(job, 2, batch_size=4, options={"ignore_data_skip": True})
    assert sorted(row for rows in afresh[:4] for row in rows) == list(range(16))
    assert rows_trained(job, 8, **two_ranks, batch_size=1)  # From an epoch's end.


def test_a_checkpoint_without_fastios_record_is_checked_by_its_epoch(job):
    whole = rows_trained(job)
    path = job.folder / "sizes" / "checkpoint-4" / "trainer_state.json"
    state = json.loads(path.read_text())
    record = state["stateful_callbacks"].pop("fastio")
    assert {*record} == {"version", "seed", "world_size", "fingerprint"}
    path.write_text(json.dumps(state))
    assert rows_trained(job, 4) == whole[4:]
    with pytest.raises(SettingError, match=r"from epoch 0\.5 and the Trainer would go on at 1 "):
        rows_trained(job, 4, rank=0, world_size=2)


def test_the_largest_batch_is_found_on_the_trainers_own_step(job):
    model, args = tiny_model(), arguments(job, "budget", dataloader_drop_last=True)
    before = {name: value.clone() for name, value in model.state_dict().items()}

    def run_out_of_memory(module, inputs, keywords):
        if keywords["input_values"].numel() > 3 * 8000:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.register_forward_pre_hook(run_out_of_memory, with_kwargs=True)
    trainer = FastTrainer(model, args, train_dataset=speech(job, 16))
    limits = trainer.find_budget()
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert trainer.optimizer is None
    assert trainer.loader_options == json.loads(json.dumps(limits))
    trainer.digests.clear()
    trainer.train()
    assert 6 < len(trainer.digests) < 16


def test_a_tutorials_collator_and_a_tokenizer_of_ones_own_work(job):
    class Trainer(TrainerMixin, transformers.Trainer): ...

    extractor = transformers.WhisperFeatureExtractor()

    def collator(rows):
        inputs = [{"input_features": row["input_features"]} for row in rows]
        return {**extractor.pad(inputs, return_tensors="pt"), "labels": [r["labels"] for r in rows]}

    corpus, tokenizer = fastio.Corpus.from_records(job.records[:2]), fastio.Characters()
    dataset = speech_dataset(corpus, extractor, tokenizer=tokenizer)
    sizes = {"d_model": 6, "encoder_layers": 0, "decoder_layers": 0}
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes))
    [batch] = Trainer(model, arguments(job, "own"), collator).get_test_dataloader(dataset)
    assert torch.equal(batch["input_features"], torch.stack([row["features"] for row in dataset]))
    assert batch["labels"] == [tokenizer(text) for text in corpus.texts]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (transformers.Trainer, "_get_dataloader"),
        (accelerate.state.GradientState, "_add_dataloader"),
    ],
)
def test_a_release_without_a_hook_is_refused_by_name(job, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(SettingError, match=rf"(transformers|accelerate) \d.* has no .*{name}"):
        FastTrainer(tiny_model(), arguments(job, "old"), None, speech(job, 4)).train()

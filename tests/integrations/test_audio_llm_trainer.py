"""Audio language models under the Hugging Face Trainer."""

import numpy as np
import pytest
import torch
import transformers

import fastio
from fastio.errors import SettingError
from fastio.integrations.hf import TrainerMixin
from tests.integrations.audio_llms import NAMES, processor_of, tiny_model
from tests.integrations.test_audio_llms import (
    chats_for,
    clips,  # noqa: F401
    dataset_of,
    own_inputs,
    own_labels,
    says,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*mel filter")


class Trainer(TrainerMixin, transformers.Seq2SeqTrainer):
    seen = ()

    def training_step(self, model, inputs, *args, **kwargs):
        self.seen += (inputs["input_ids"].tolist(),)
        return super().training_step(model, inputs, *args, **kwargs)


def arguments(folder, **options):
    return transformers.Seq2SeqTrainingArguments(
        folder, report_to="none", use_cpu=True, disable_tqdm=True, learning_rate=0.01, **options
    )


def trainer_of(name, folder, dataset=None, loader_options=None, **options):
    args = arguments(folder, **options)
    return Trainer(tiny_model(name), args, None, dataset, loader_options=loader_options)


@pytest.fixture
def chats(name, clips):  # noqa: F811
    """Of one clip, of none and of two, and with several turns if the model takes them."""
    every = chats_for(name, clips)
    return [every[at] for at in (0, 3, 6, 7, 1 if name == "qwen3_asr" else -1)]


@pytest.mark.parametrize(
    ("name", "pack"), [*((name, True) for name in NAMES), ("qwen3_asr", False)]
)
def test_a_run_learns_within_its_budget_and_goes_on_from_a_checkpoint(name, chats, tmp_path, pack):
    dataset, budget = dataset_of(name, chats), 900 if name == "voxtral" else 220
    options = {"max_batch_tokens": budget, "pack": pack}

    whole, rest = (
        trainer_of(name, tmp_path, dataset, options, num_train_epochs=2, save_steps=1)
        for _ in range(2)
    )
    before = whole.evaluate(dataset)["eval_loss"]
    whole.train()
    assert whole.evaluate(dataset)["eval_loss"] < before
    rest.train(str(tmp_path / "checkpoint-1"))
    assert max(map(np.size, whole.seen)) <= budget
    assert not pack or sum(map(np.size, whole.seen)) == 2 * dataset.token_counts.sum()
    assert rest.seen == whole.seen[1:] and len(rest.seen) > 2
    torch.testing.assert_close(rest.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize("name", NAMES)
def test_accumulated_batches_have_the_loss_of_one(name, chats, tmp_path):
    dataset = dataset_of(name, chats[:1] * 2)
    steps = {"max_steps": 1, "save_strategy": "no"}
    losses = [
        trainer_of(
            name,
            tmp_path,
            dataset,
            {"batch_size": 2 // count},
            gradient_accumulation_steps=count,
            **steps,
        )
        .train()
        .training_loss
        for count in (1, 2)
    ]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize("name", ["qwen3_asr"])
def test_a_mix_trains_and_goes_on_from_a_checkpoint(name, chats, tmp_path):
    parts = {"few": dataset_of(name, chats[:2]), "many": dataset_of(name, chats[1:] * 3)}

    def trained(step=None):
        mix, options = fastio.Mix(parts, {"few": 1, "many": 2}), {"batch_size": 2, "steps": 3}
        trainer = trainer_of(name, tmp_path, mix, options, max_steps=9, save_steps=1)
        trainer.train(step and str(tmp_path / f"checkpoint-{step}"))
        assert trainer.evaluate(parts["few"])["eval_loss"] > 0
        return trainer.seen

    whole = trained()
    assert len(whole) == 9
    for step in (2, 3, 7):
        assert trained(step) == whole[step:]


@pytest.mark.parametrize("name", ["granite_speech"])
def test_the_best_checkpoint_is_loaded_at_the_end(name, chats, tmp_path):
    dataset = dataset_of(name, chats)
    best = {"load_best_model_at_end": True, "greater_is_better": True, "eval_strategy": "steps"}
    args = arguments(tmp_path, max_steps=3, eval_steps=1, save_steps=1, **best)
    trainer = Trainer(tiny_model(name), args, None, dataset, dataset)
    trainer.train()
    assert trainer.state.best_global_step < 3
    assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric)


def test_sequences_of_ones_own_reach_a_language_model(clips, tmp_path):  # noqa: F811
    def sequence(row):
        ids = [3] * (row["input_features_lens"] // 100 * 13) + [7, 8, 9]
        mask = np.ones(row["input_features_lens"], bool)
        return {"input_ids": ids, "labels": ids, "input_features_mask": mask}

    def trained(features, tokenizer):
        corpus = fastio.Corpus.from_records([{"path": clips[2], "text": "a"}] * 2)
        dataset = fastio.SpeechDataset(corpus, features=features, tokenizer=tokenizer)
        model = tiny_model("qwen3_asr")
        model.config.audio_token_id = 3
        trainer = Trainer(model, arguments(tmp_path, max_steps=1), None, dataset)
        assert trainer.train().training_loss > 0
        return trainer.seen

    features = fastio.Features.from_transformers(processor_of("qwen3_asr"))
    [ids] = trained({"input_features": features}, fastio.RowTokenizer(sequence))
    assert np.shape(ids) == (2, 16)
    with pytest.raises(SettingError, match="no argument 'features'"):
        trained(features, fastio.RowTokenizer(lambda row: {"input_ids": [1], "labels": [1]}))
    with pytest.raises(SettingError, match="RowTokenizer that gives"):
        trained({"input_features": features}, fastio.Characters())


@pytest.mark.parametrize("name", NAMES)
def test_predictions_are_each_rows_logits(name, chats, tmp_path):
    trainer = trainer_of(name, tmp_path, per_device_eval_batch_size=1)
    logits, labels, metrics = trainer.predict(dataset_of(name, chats))
    losses = []
    for row, chat in enumerate(chats):
        with torch.no_grad():
            own = trainer.model(**own_inputs(name, [chat]), labels=own_labels(name, chat))
        width = own.logits.shape[1]
        np.testing.assert_allclose(logits[row, :width], own.logits[0], atol=1e-3)
        assert labels[row, :width].tolist() == own_labels(name, chat)[0].tolist()
        losses.append(own.loss.item())
    assert metrics["test_loss"] == pytest.approx(np.mean(losses), abs=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_generation_sees_the_prompt_and_not_the_answer(name, chats, tmp_path):
    tokenizer = processor_of(name).tokenizer
    size = 1 if name == "granite_speech" else 3  # Its encoder hears the padding.
    trainer = trainer_of(
        name, tmp_path, predict_with_generate=True, per_device_eval_batch_size=size
    )
    chats = [
        [*chat[:-1], says("assistant", "word " * row + "end")] for row, chat in enumerate(chats)
    ]
    generated, labels, metrics = trainer.predict(dataset_of(name, chats), max_new_tokens=4)
    assert metrics["test_loss"] > 0
    for row, chat in enumerate(chats):
        prompt = own_inputs(name, [chat[:-1]], is_prompt=True)
        own = trainer.model.generate(**prompt, max_new_tokens=4)[0, prompt["input_ids"].shape[1] :]
        assert generated[row, : len(own)].tolist() == own.tolist()
        answer = tokenizer.decode(labels[row][labels[row] >= 0].tolist(), skip_special_tokens=True)
        assert answer.strip() == "word " * row + "end"


@pytest.mark.parametrize("name", ["qwen3_asr"])
@pytest.mark.parametrize("pack", [False, True])
def test_the_largest_batch_is_found_in_tokens(name, chats, tmp_path, pack):
    def run_out_of_memory(module, inputs, keywords):
        if keywords["input_ids"].numel() > 300:
            raise torch.OutOfMemoryError("CUDA out of memory")

    trainer = trainer_of(name, tmp_path, dataset_of(name, chats * 6), {"pack": pack}, max_steps=6)
    trainer.model.register_forward_pre_hook(run_out_of_memory, with_kwargs=True)
    trainer.find_budget()
    trainer.seen = ()
    trainer.train()
    assert 150 < max(map(np.size, trainer.seen)) <= 300


@pytest.mark.parametrize("name", ["granite_speech"])
def test_what_the_trainer_would_get_wrong_is_refused(name, chats, tmp_path):
    with pytest.raises(SettingError, match="label_smoothing_factor"):
        trainer_of(name, tmp_path, dataset_of(name, chats), label_smoothing_factor=0.1).train()
    args = transformers.Seq2SeqTrainingArguments(tmp_path, use_cpu=True)
    with pytest.raises(SettingError, match="remove pack"):
        Trainer(tiny_model(name), args, eval_loader_options={"pack": True})

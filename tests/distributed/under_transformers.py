"""Scenarios under the Hugging Face Trainer, with a tiny wav2vec2 that has a group norm."""

import hashlib

import numpy as np
import torch
from transformers import (
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    Trainer,
    TrainingArguments,
    Wav2Vec2Config,
    Wav2Vec2ForCTC,
)

import fastio
from fastio.integrations.hf import TrainerMixin
from tests.distributed.job import digest, tensor_parallel_mesh


class Recording(Trainer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.epochs, self.digests = {}, []

    def compute_loss(self, model, inputs, *args, **kwargs):
        self.digests.append(digest(inputs))
        if "index" in inputs:
            self.epochs.setdefault(int(self.state.epoch), []).append(inputs["index"].tolist())
            return model(torch.ones(1)).sum()
        return super().compute_loss(model, inputs, *args, **kwargs)


class FastTrainer(TrainerMixin, Recording):
    pass


def arguments(job, name, **options):
    options = {"num_train_epochs": 2, "save_strategy": "no", "logging_strategy": "no", **options}
    folder = str(job.folder / name)
    return TrainingArguments(folder, use_cpu=True, report_to="none", disable_tqdm=True, **options)


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    front = {"conv_dim": [4], "conv_kernel": [80], "conv_stride": [80], "intermediate_size": 8}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 1}
    steady = {"mask_time_prob": 0, "layerdrop": 0, "ctc_zero_infinity": True}
    return Wav2Vec2ForCTC(Wav2Vec2Config(vocab_size=12, **sizes, **front, **positions, **steady))


def letters(text):
    return [1 + " wordn".find(letter) % 8 for letter in text[:12]]


def speech(job, rows):
    features = fastio.Features.preset("wav2vec2", sample_rate=8000)
    return job.dataset(job.records[:rows], features=features, tokenizer=letters)


def run_table(job):
    """Without the mixin: a Trainer whose `get_train_dataloader` returns a Loader."""
    seen = {}
    for name, loader in job.table_loaders().items():
        model = torch.nn.Linear(1, 1)
        trainer = Recording(model, arguments(job, name), train_dataset=loader.dataset)
        trainer.get_train_dataloader = lambda loader=loader: loader
        trainer.train()
        seen[name] = {"epochs": list(trainer.epochs.values()), "length": len(loader)}
    return seen


def run_resume(job):
    def trained(checkpoint=None, **options):
        args = arguments(job, "resume", **options)
        budget = {"max_batch_seconds": 4}
        trainer = FastTrainer(tiny_model(), args, None, speech(job, 40), loader_options=budget)
        trainer.train(checkpoint and str(checkpoint))
        return trainer.digests

    expected = trained(save_strategy="steps", save_steps=1, save_only_model=True)
    torch.distributed.barrier()
    folders = [job.folder / "resume" / f"checkpoint-{step}" for step in range(1, len(expected))]
    return {"expected": expected, "resumed": list(map(trained, folders))}


def fingerprints(prediction):
    arrays = (prediction.predictions, prediction.label_ids, prediction.losses)
    return {
        "rows": [len(array) for array in arrays],
        "bytes": hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest(),
    }


def run_evaluate(job):
    seen = []
    for rows, options in [(101, {}), (101, {"max_batch_seconds": 4}), (1, {})]:
        args = arguments(job, "evaluate", include_for_metrics=["loss"])
        trainer = FastTrainer(
            tiny_model(), args, compute_metrics=fingerprints, loader_options=options
        )
        metrics = trainer.evaluate(speech(job, rows))
        seen.append([metrics[f"eval_{name}"] for name in ("rows", "bytes", "loss")])
    missing = {**job.records[3], "path": str(job.folder / "missing.wav")}
    features = fastio.Features.preset("wav2vec2", sample_rate=8000)
    rows = [*job.records[:3], missing, *job.records[4:7]]
    damaged = job.dataset(rows, features=features, tokenizer=letters, on_error="skip")
    trainer.args.per_device_eval_batch_size = 1
    metrics = trainer.evaluate(damaged)
    return [*seen, [metrics[f"eval_{name}"] for name in ("rows", "bytes", "loss")]]


def run_seq2seq_before_training(job):
    """The ranks' last batches differ in size."""

    class Predictor(TrainerMixin, Seq2SeqTrainer): ...

    args = Seq2SeqTrainingArguments(str(job.folder / "seq2seq"), use_cpu=True, report_to="none")
    return len(Predictor(tiny_model(), args).predict(speech(job, 11)).predictions)


def run_tensor_parallel(job):
    args = arguments(job, "parallel", num_train_epochs=1, include_for_metrics=["loss"])
    trainer = FastTrainer(tiny_model(), args, None, speech(job, 16), compute_metrics=fingerprints)
    if not hasattr(trainer.accelerator, "_prepare_device_mesh"):
        return None
    mesh = tensor_parallel_mesh(job)
    trainer.accelerator._prepare_device_mesh = lambda: mesh
    trainer.train()
    rows = trainer.evaluate(speech(job, 21))["eval_rows"]
    plain = Recording(torch.nn.Linear(1, 1), args, train_dataset=job.dataset())
    plain.accelerator._prepare_device_mesh = lambda: mesh
    plain.get_train_dataloader = job.loader
    plain.train()
    return {"digests": trainer.digests, "evaluated": rows, "rows": plain.epochs[0]}

"""`TrainerMixin`."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from fastio.dataset import collate
from fastio.dataset.collation import Finisher
from fastio.diagnose.recording import monitor
from fastio.errors import SettingError
from fastio.integrations._accelerate import (
    allow_unequal_gathers,
    as_running_loader,
    processes_per_replica,
)
from fastio.integrations._options import ORDER_OPTIONS, PLANNING, has_budget, refuse_device_backend
from fastio.integrations._versions import require_hooks
from fastio.integrations.hf.budget import find_trainer_budget
from fastio.integrations.hf.chat_inputs import ChatInputs
from fastio.integrations.hf.checkpoints import reading_saved_names
from fastio.integrations.hf.evaluation import Evaluation, WholeBatches, predict_answers
from fastio.integrations.hf.speech import (
    OwnCollator,
    drawn_labels,
    model_inputs,
    speech_of,
)
from fastio.loader import Loader
from fastio.pipeline.batch import IGNORED_LABEL

_ORDER_OPTIONS = ORDER_OPTIONS | {"pack", "steps", "uneven"}
# They ignore `num_items_in_batch`, so the Trainer itself must average over accumulated batches.
_MEAN_LOSS_MODELS = ("granite_speech", "qwen2_audio")


class TrainerMixin:
    """Makes a `Trainer` or `Seq2SeqTrainer` load with fastio. List it first among the bases.

    Args:
        loader_options: For `fastio.Loader`, over those that follow from `TrainingArguments`. A
            budget replaces `per_device_train_batch_size` and `per_device_eval_batch_size`.
        eval_loader_options: For evaluation and prediction, which keep the dataset's order. By
            default, those of `loader_options` that are not about order.
        log: A file in which to record the training and evaluation loops, for `fastio report`.

    Example:
        >>> class FastTrainer(TrainerMixin, Seq2SeqTrainer): ...
        >>> FastTrainer(model, args, train_dataset=data, loader_options={"max_batch_seconds": 480})
    """

    accelerator: Any
    args: Any
    data_collator: Any
    gather_function: Any
    model: Any
    processing_class: Any

    def __init__(
        self,
        *args: Any,
        loader_options: Mapping[str, Any] | None = None,
        eval_loader_options: Mapping[str, Any] | None = None,
        log: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        _require_hooks()
        super().__init__(*args, **kwargs)
        given = inspect.signature(super().__init__).bind(*args, **kwargs).arguments
        self._has_own_collator = (given | kwargs).get("data_collator") is not None
        self.loader_options = dict(loader_options or {})
        if eval_loader_options is None:
            eval_loader_options = {
                name: value
                for name, value in self.loader_options.items()
                if name not in _ORDER_OPTIONS and (name != "lengths" or callable(value))
            }
        elif unordered := eval_loader_options.keys() & _ORDER_OPTIONS:
            raise SettingError(
                f"evaluation keeps the rows apart and in order; remove {min(unordered)}"
            )
        self.eval_loader_options = dict(eval_loader_options)
        self._evaluation: Evaluation | None = None
        self._chat_inputs: ChatInputs | None = None
        self._monitor_log = log

    def find_budget(self, *, headroom: float = 0.05, ddp: bool = True) -> dict[str, Any]:
        """Finds the largest batch limits under which `training_step` fits, and trains with them.

        A budget or `batch_size` in `loader_options` is an upper bound. The weights are restored.
        `ddp=False` keeps no room for training on several GPUs.
        """
        trainer: Any = self
        if trainer.train_dataset is None:
            raise SettingError("find_budget needs the Trainer's train_dataset")
        options = self._options(trainer.train_dataset, "Training", self.loader_options, None)
        limits = find_trainer_budget(trainer, self._with_drawn_labels(options), headroom, ddp=ddp)
        self.loader_options = {
            name: value
            for name, value in self.loader_options.items()
            if name != "batch_size" and not name.startswith("max_batch_")
        } | limits
        return limits

    def _get_dataloader(
        self,
        dataset: Any,
        description: str,
        batch_size: int,
        sampler_fn: Any = None,
        is_training: bool = False,
        dataloader_key: str | None = None,
    ) -> Any:
        """Every `get_*_dataloader` of the Trainer ends here."""
        chosen = self.loader_options if is_training else self.eval_loader_options
        options = self._options(dataset, description, chosen, batch_size)
        loader = self._training_loader(options) if is_training else self._evaluation_loader(options)
        return loader if self._monitor_log is None else monitor(loader, log=self._monitor_log)

    def _options(
        self, dataset: Any, description: str, chosen: Mapping[str, Any], batch_size: int | None
    ) -> dict[str, Any]:
        """The Loader's arguments, but for those that choose the order."""
        if isinstance(dataset, IterableDataset):
            raise SettingError("TrainerMixin plans by length, so it needs a map-style dataset")
        refuse_device_backend(chosen)
        options = self._dataset_options(dataset, description, chosen)
        if "transform" in options and "transform" in chosen:
            chosen = {
                **chosen,
                "transform": Finisher(options["transform"], None, chosen["transform"]),
            }
        if not has_budget(chosen):
            options["batch_size"] = batch_size
        options |= self._worker_options(is_speech=speech_of(dataset) is not None)
        options["seed"] = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return {**options, **chosen}

    def _training_loader(self, options: dict[str, Any]) -> Any:
        strategy = getattr(self.args, "train_sampling_strategy", "random")
        if strategy not in ("random", "group_by_length", "sequential"):
            raise SettingError(
                f"fastio plans the batches; unset train_sampling_strategy={strategy!r}"
            )
        order: dict[str, Any] = dict.fromkeys(("shuffle", "bucket"), strategy != "sequential")
        # With a budget, no batch is the incomplete one.
        order["drop_last"] = self.args.dataloader_drop_last and not has_budget(options)
        return self.accelerator.prepare(Loader(**order | self._with_drawn_labels(options)))

    def _with_drawn_labels(self, options: dict[str, Any]) -> dict[str, Any]:
        """For a Whisper dataset with timestamps or prompts, which only training gets."""
        speech = speech_of(options["dataset"])
        drawn = speech and drawn_labels(self.accelerator.unwrap_model(self.model), speech)
        if not drawn:
            return options
        for name in ("collate_fn", "max_batch_tokens", "max_batch_cost", "pad_to_tokens"):
            if options.get(name):
                raise SettingError(
                    "timestamps and prompts are drawn as each batch is collated, so they cannot go "
                    f"with {name.replace('collate_fn', 'a data_collator')}"
                )
        return {**options, "collate_fn": drawn}

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        loop = super().evaluation_loop  # type: ignore[misc]
        batches = getattr(dataloader, "batch_sampler", None)
        if not isinstance(batches, WholeBatches):
            return loop(dataloader, *args, **kwargs)
        is_plain = self.gather_function == self.accelerator.gather
        allow_unequal_gathers(self.accelerator)
        if is_plain:  # A Seq2SeqTrainer has just taken the one that needs equal sizes.
            self.gather_function = self.accelerator.gather
        usual = self.gather_function, self.args.average_tokens_across_devices
        self._evaluation = evaluation = Evaluation(dataloader, self.gather_function)
        # Averaging would make a batch's loss depend on the other ranks' batches, repeats included.
        self.gather_function, self.args.average_tokens_across_devices = evaluation.gather, False
        try:
            with as_running_loader(self.accelerator, evaluation):
                return loop(dataloader, *args, **kwargs)
        finally:
            self.gather_function, self.args.average_tokens_across_devices = usual
            self._evaluation = None

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        from transformers.trainer_pt_utils import find_batch_size

        rows = find_batch_size(inputs)
        step = super().prediction_step  # type: ignore[misc]
        if self._chat_inputs and "input_ids" in inputs:
            outputs = predict_answers(
                step, self._chat_inputs, self.args, model, inputs, *args, **kwargs
            )
        else:
            outputs = step(model, inputs, *args, **kwargs)
        if self._evaluation:
            self._evaluation.note_step(rows, has_loss=outputs[0] is not None)
        return outputs

    def _pad_tensors_to_max_len(self, tensor: Any, max_length: int) -> Any:
        """Answers need no common width, and these models' configs often name no padding."""
        pad = super()._pad_tensors_to_max_len  # type: ignore[misc]
        return tensor if self._chat_inputs else pad(tensor, max_length)

    def _load_from_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with reading_saved_names(self.accelerator.unwrap_model(self.model)):
            super()._load_from_checkpoint(*args, **kwargs)  # type: ignore[misc]

    def _load_best_model(self) -> None:
        with reading_saved_names(self.accelerator.unwrap_model(self.model)):
            super()._load_best_model()  # type: ignore[misc]

    def _evaluation_loader(self, options: dict[str, Any]) -> Loader:
        size = processes_per_replica(self.accelerator)
        replica, place = divmod(self.args.process_index, size)
        rank = options.pop("rank", replica)
        world_size = options.pop("world_size", self.args.world_size // size)
        planner: Any = Loader(**options, bucket=False, world_size=1).batch_sampler
        options = {name: value for name, value in options.items() if name not in PLANNING}
        options.setdefault("device", self.accelerator.device)
        batches = WholeBatches(planner, rank, world_size, is_copy=place > 0)
        return Loader(**options, batch_sampler=batches)

    def _worker_options(self, *, is_speech: bool) -> dict[str, Any]:
        args = self.args
        options = {
            "pin_memory": args.dataloader_pin_memory and torch.cuda.is_available(),
            "persistent_workers": args.dataloader_persistent_workers,
            "prefetch_factor": args.dataloader_prefetch_factor,
        }
        if args.dataloader_num_workers or not is_speech:  # 0 is the Trainer's default.
            options["num_workers"] = args.dataloader_num_workers
        if args.dataloader_num_workers and not is_speech:
            context = getattr(args, "dataloader_multiprocessing_context", None)
            options["multiprocessing_context"] = context
        return options

    def _dataset_options(
        self, dataset: Any, description: str, chosen: Mapping[str, Any]
    ) -> dict[str, Any]:
        trainer: Any = self
        model = self.accelerator.unwrap_model(self.model)
        if speech := speech_of(dataset):
            if self._has_own_collator:
                collator = OwnCollator(self.data_collator, getattr(model, "main_input_name", ""))
                return {"dataset": dataset, "collate_fn": collator}
            trainer._set_signature_columns_if_needed()
            inputs = model_inputs(model, speech, frozenset(trainer._signature_columns))
            if isinstance(inputs, ChatInputs):
                if self.args.label_smoothing_factor:
                    raise SettingError(
                        "the Trainer smooths this model's labels without shifting them, which "
                        "teaches it to copy its input; unset label_smoothing_factor"
                    )
                self._chat_inputs = inputs
                if model.config.model_type.startswith(_MEAN_LOSS_MODELS):
                    trainer.model_accepts_loss_kwargs = False
            return {"dataset": dataset, "transform": inputs}

        config, collate_fn = getattr(model, "config", None), self.data_collator
        names = [getattr(model, "main_input_name", "input_ids")]
        if config is not None and config.is_encoder_decoder:
            names += ["labels"] * ("labels" in dataset[0])
            if not self._has_own_collator and names[0] == "input_ids":
                # The Trainer's own default cannot pad labels.
                pad_values = {"input_ids": config.pad_token_id, "labels": IGNORED_LABEL}
                collate_fn = Finisher(collate, {name: pad_values[name] for name in names}, None)
        lengths = chosen["lengths"] if "lengths" in chosen else _lengths(dataset, names)
        if hasattr(dataset, "column_names"):
            dataset = trainer._remove_unused_columns(dataset, description=description)
        else:
            collate_fn = trainer._get_collator_with_removed_columns(collate_fn, description)
        return {"dataset": dataset, "collate_fn": collate_fn, "lengths": lengths}


def _require_hooks() -> None:
    from transformers import trainer

    require_hooks("transformers", trainer, "skip_first_batches")  # Resuming goes through it.
    require_hooks(
        "transformers",
        trainer.Trainer,
        "_get_dataloader",
        "set_initial_training_values",
        "_get_collator_with_removed_columns",
        "_remove_unused_columns",
        "_set_signature_columns_if_needed",
    )


def _lengths(dataset: Any, names: list[str]) -> Any:
    """`[N]` for one name and `[N, 2]` for two."""
    if names[0] not in dataset[0]:
        raise SettingError(
            f"the items have no {names[0]!r} to measure; give loader_options a function as lengths"
        )
    if hasattr(dataset, "column_names") and dataset.format["type"] != "custom":
        import pyarrow.compute

        table = dataset.with_format("arrow")
        columns = [
            np.concatenate(
                [
                    pyarrow.compute.list_value_length(part[name]).to_numpy()
                    for part in table.select_columns(name).iter(10_000)
                ]
            )
            for name in names
        ]
        lengths = np.stack(columns, axis=1)
    else:
        items = (dataset[row] for row in range(len(dataset)))
        lengths = np.array([[len(item[name]) for name in names] for item in items])
    return lengths if len(names) == 2 else lengths[:, 0]

"""`find_budget` on a NeMo model's own training step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from fastio.corpus import Corpus
from fastio.diagnose import budget
from fastio.diagnose.budget.protection import protecting
from fastio.errors import SettingError
from fastio.integrations.nemo.attaching import Folder, sections_for, training_data

# The search replaces the config's sizes. A budget among the caller's options stays, as a bound.
_SIZE_SETTINGS = (
    *("batch_duration", "quadratic_duration", "bucket_batch_size", "bucketing_batch_size"),
    "drop_last",
)


def find_budget(
    model: Any,
    config: Any,
    *,
    inputs: Literal["audio", "features"] = "audio",
    encoder_cache: Folder | None = None,
    corpus: Corpus | None = None,
    headroom: float = 0.05,
    ddp: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """The largest batch limits under which the model's training step fits, as keywords of `attach`.

    It takes the arguments that `attach` will get. The model needs its trainer, for the device and
    precision, and its optimizer's config. Its weights are restored afterwards. `ddp=False` keeps
    no room for training on several GPUs.

    Example:
        >>> limits = fastio.integrations.nemo.find_budget(model, "finetune.yaml")
        >>> fastio.integrations.nemo.attach(model, "finetune.yaml", **limits)
    """
    section = sections_for(model, config)["train_ds"]
    if model._trainer is None:
        raise SettingError("the trainer gives the device and precision; call model.set_trainer")
    section = section.with_fields(**dict.fromkeys(_SIZE_SETTINGS), batch_size=1)
    model.to(model.trainer.strategy.root_device)
    dataset, for_loader = training_data(model, section, inputs, encoder_cache, corpus, options)
    for_loader["batch_size"] = options.get("batch_size")
    step = model.training_step
    if encoder_cache is not None:
        from fastio.integrations.nemo.encoding import EncoderSkipper

        step = partial(
            EncoderSkipper(model.encoder), model, partial(type(model).training_step, model)
        )

    precision = model.trainer.precision_plugin
    with _at_trainers_precision(model), _outside_lightnings_loop(model) as optimizer:

        def train(batch: Any) -> None:
            batch = model.trainer.strategy.batch_to_device(precision.convert_input(batch))
            with precision.forward_context():
                loss = step(batch, 0)["loss"]
            loss.backward()
            # Zeros keep the weights sane, and take the memory that accumulated gradients do.
            optimizer.zero_grad(set_to_none=False)
            optimizer.step()

        return budget.find_budget(
            train, dataset, protect=[model], headroom=headroom, ddp=ddp, **for_loader
        )


@contextmanager
def _at_trainers_precision(model: Any) -> Iterator[None]:
    """A precision such as `bf16-true` converts the weights, which would round them for good."""
    if not model.trainer.precision.endswith("-true") or model.trainer.precision == "32-true":
        yield
        return
    dtype = next(model.parameters()).dtype
    with protecting([model]):
        try:
            model.trainer.precision_plugin.convert_module(model)
            yield
        finally:
            model.to(dtype)


@contextmanager
def _outside_lightnings_loop(model: Any) -> Iterator[Any]:
    """Lends the model an optimizer without a schedule, and turns its logging off."""
    if not model.cfg.get("optim"):
        raise SettingError("the model has no optimizer's config; call model.setup_optimization")
    optim, modes = model.cfg.optim, [(part, part.training) for part in model.modules()]
    earlier = model._optimizer, model._scheduler
    vars(model).update(dict.fromkeys(("log", "log_dict"), lambda *args, **kwargs: None))
    try:
        model.train()  # A restored model may be in evaluation mode, which takes less memory.
        optimizer, _ = model.setup_optimization({k: v for k, v in optim.items() if k != "sched"})
        yield optimizer
    finally:
        del model.log, model.log_dict
        model.cfg.optim, (model._optimizer, model._scheduler) = optim, earlier
        for part, was_training in modes:
            part.training = was_training

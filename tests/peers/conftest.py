import os

os.environ.update(TRAINER_TELEMETRY="0", WANDB_MODE="disabled")
os.environ.pop("RANK", None)  # NeMo turns its OneLogger telemetry on only where RANK is 0.

"""An epoch of fine-tuning a NeMo transducer or CTC model, such as Parakeet.

Run: python examples/nemo_finetune.py MODEL MANIFEST, with a .nemo file or a model's name.
"""

import sys

import lightning
from nemo.collections.asr.models import ASRModel

import fastio

if __name__ == "__main__":
    name, manifest = sys.argv[1:]
    model = (
        ASRModel.restore_from(name) if name.endswith(".nemo") else ASRModel.from_pretrained(name)
    )
    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    model.set_trainer(trainer)

    train_ds = {"manifest_filepath": manifest, "max_duration": 20, "shuffle": True}
    fastio.integrations.nemo.attach(model, train_ds, max_batch_seconds=120)
    trainer.fit(model)
    print(f"loss {trainer.callback_metrics['train_loss']:.2f}")

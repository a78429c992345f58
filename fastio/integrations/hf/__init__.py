"""fastio under the Hugging Face `Trainer`."""

from fastio.integrations.hf.speech import collator, speech_dataset
from fastio.integrations.hf.trainer import TrainerMixin

__all__ = ["TrainerMixin", "collator", "speech_dataset"]

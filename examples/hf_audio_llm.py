"""Fine-tunes a tiny, untrained Qwen2-Audio on packed rows under the Hugging Face Trainer.

Run: python examples/hf_audio_llm.py [CORPUS], with transcribed clips or a chat manifest.
For a real run, load the processor and model of Qwen/Qwen2-Audio-7B-Instruct with from_pretrained.
"""

import transformers
from _corpus import given_or_generated, scratch_folder
from tokenizers.pre_tokenizers import ByteLevel

from fastio.integrations.hf import TrainerMixin, speech_dataset


class Trainer(TrainerMixin, transformers.Trainer):
    pass


def tiny_processor():
    """Its tokenizer knows single bytes, and the chat template's control tokens."""
    vocabulary = {symbol: number for number, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = transformers.Qwen2Tokenizer(vocabulary, [])
    names = ["im_start", "im_end", "AUDIO", "audio_bos", "audio_eos"]
    tokenizer.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    extractor = transformers.WhisperFeatureExtractor(feature_size=128)
    return transformers.Qwen2AudioProcessor(extractor, tokenizer)


def tiny_model(processor):
    text = {"vocab_size": len(processor.tokenizer), "hidden_size": 32, "intermediate_size": 64}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    audio = {"d_model": 16, "encoder_ffn_dim": 32}
    audio |= {"encoder_layers": 1, "encoder_attention_heads": 1}
    config = transformers.Qwen2AudioConfig(
        audio_config=audio, text_config=text, audio_token_index=processor.audio_token_id
    )
    return transformers.Qwen2AudioForConditionalGeneration(config)


if __name__ == "__main__":
    processor = tiny_processor()
    source = given_or_generated(clips=8, sample_rate=16000)
    dataset = speech_dataset(source, processor, instruction="What is said?", max_duration=30)
    args = transformers.TrainingArguments(
        scratch_folder(), max_steps=10, learning_rate=0.01, save_strategy="no"
    )
    options = {"max_batch_tokens": 1200, "pack": True}
    trainer = Trainer(tiny_model(processor), args, train_dataset=dataset, loader_options=options)
    before = trainer.evaluate(dataset)["eval_loss"]
    trainer.train()
    print(f"untrained {before:.2f}, then loss {trainer.evaluate(dataset)['eval_loss']:.2f}")

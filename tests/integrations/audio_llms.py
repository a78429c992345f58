"""The real processors and models of four audio language models, small and untrained."""

import base64
import json
import tempfile
from functools import cache
from pathlib import Path

import tokenizers
import torch
import transformers

NAMES = ["qwen2_audio", "qwen3_asr", "voxtral", "granite_speech"]
WORDS = "word end what is that sound the speech can you transcribe user assistant system language"
CHAT_ML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]

# Like its checkpoint's, this has one system turn and one question, of the audio alone.
QWEN3_ASR_TEMPLATE = (
    "{% macro words(message) %}{% for part in message.content %}{{ part.text }}{% endfor %}"
    "{% endmacro %}<|im_start|>system\n"
    "{% for each in messages if each.role == 'system' %}{{ words(each) }}{% endfor %}"
    "<|im_end|>\n<|im_start|>user\n"
    "{% for each in messages %}{% for part in each.content if part.type == 'audio' %}"
    "<|audio_start|><|audio_pad|><|audio_end|>{% endfor %}{% endfor %}<|im_end|>\n"
    "{% for each in messages if each.role == 'assistant' %}<|im_start|>assistant\n"
    "{{ words(each) }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Its content is one text, and it lives in the tokenizer.
GRANITE_TEMPLATE = (
    "{% for each in messages %}<|start_of_role|>{{ each.role }}<|end_of_role|>"
    "{{ each.content + '<|end_of_text|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"
)


def small_tokenizer(specials, **options):
    rules = tokenizers.Tokenizer(tokenizers.models.BPE())
    rules.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    rules.decoder = tokenizers.decoders.ByteLevel()
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    rules.train_from_iterator([WORDS], trainer)
    rules.add_special_tokens(specials)
    return transformers.TokenizersBackend(tokenizer_object=rules, pad_token=specials[0], **options)


def mistral_tokenizer(**options):
    """A Tekken file of single bytes, with Voxtral's control tokens and audio settings."""
    names = {0: "<unk>", 1: "<s>", 2: "</s>", 3: "[INST]", 4: "[/INST]", 5: "[AVAILABLE_TOOLS]"}
    names |= {6: "[/AVAILABLE_TOOLS]", 7: "[TOOL_RESULTS]", 8: "[/TOOL_RESULTS]", 9: "[TOOL_CALLS]"}
    names |= {11: "<pad>", 14: "[PREFIX]", 15: "[MIDDLE]", 16: "[SUFFIX]", 17: "[SYSTEM_PROMPT]"}
    names |= {18: "[/SYSTEM_PROMPT]", 19: "[TOOL_CONTENT]", 24: "[AUDIO]", 25: "[BEGIN_AUDIO]"}
    names |= {34: "[TRANSCRIBE]"}
    sizes = {"default_vocab_size": 296, "default_num_special_tokens": 40, "num_vocab_tokens": 256}
    frames = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    audio = {"sampling_rate": 16000, "frame_rate": 12.5, "chunk_length_s": 30.0}
    file = {
        "config": {"pattern": r"\s?\S+|\s+", "version": "v7", **sizes},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
            for n in range(256)
        ],
        "special_tokens": [
            {"rank": n, "token_str": names.get(n, f"<SPECIAL_{n}>"), "is_control": True}
            for n in range(40)
        ],
        "audio": {**audio, "audio_encoding_config": frames},
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tekken.json")).write_text(json.dumps(file))
        return transformers.MistralCommonBackend(path, **options)


def new_processor(name):
    whisper = transformers.WhisperFeatureExtractor(feature_size=128)
    if name == "qwen2_audio":
        specials = [*CHAT_ML, "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]
        tokenizer = small_tokenizer(specials, eos_token="<|im_end|>")
        return transformers.Qwen2AudioProcessor(whisper, tokenizer)
    if name == "qwen3_asr":
        own = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio_start|>"}
        own |= {"audio_eos_token": "<|audio_end|>"}
        specials = [*CHAT_ML, *own.values()]
        tokenizer = small_tokenizer(specials, eos_token="<|im_end|>", extra_special_tokens=own)
        tokenizer.add_tokens(["<asr_text>"])
        extractor = transformers.Qwen3ASRFeatureExtractor()
        return transformers.Qwen3ASRProcessor(extractor, tokenizer, QWEN3_ASR_TEMPLATE)
    if name == "voxtral":
        return transformers.VoxtralProcessor(whisper, mistral_tokenizer())
    specials = ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>", "<|audio|>"]
    options = {"eos_token": specials[0], "chat_template": GRANITE_TEMPLATE, "padding_side": "left"}
    extractor = transformers.GraniteSpeechFeatureExtractor()
    return transformers.GraniteSpeechProcessor(extractor, small_tokenizer(specials, **options))


processor_of = cache(new_processor)


def tiny_model(name):
    """Its weights are large, so that the loss depends on every input."""
    processor = processor_of(name)
    tokenizer = processor.tokenizer
    audio_id = tokenizer.convert_tokens_to_ids(processor.audio_token)
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    text = {"vocab_size": len(tokenizer), "hidden_size": 16, "intermediate_size": 16, **ids}
    text |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    text |= {"head_dim": 8, "bos_token_id": None}
    encoder = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 1}
    layers = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    layers |= {"intermediate_size": 32}
    parts = {
        "qwen2_audio": {"audio_config": {**encoder, "encoder_ffn_dim": 8}},
        "qwen3_asr": {
            "audio_config": {**encoder, "encoder_ffn_dim": 8}
            | {"output_dim": 16, "downsample_hidden_size": 2},
            **ids,
        },
        "voxtral": {"audio_config": layers},
        "granite_speech": {
            "encoder_config": {"num_layers": 2, "hidden_dim": 8, "num_heads": 1, "dropout": 0.0},
            "projector_config": {**layers, "encoder_hidden_size": 8, "cross_attention_frequency": 1}
            | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
            "has_lora_adapter": False,
        },
    }[name]
    config = transformers.AutoConfig.for_model(
        name, text_config=text, audio_token_id=audio_id, tie_word_embeddings=False, **parts
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        kind = type(config).__name__.replace("Config", "ForConditionalGeneration")
        model = getattr(transformers, kind)(config)
        for weights in model.parameters():
            if weights.ndim > 1:
                torch.nn.init.normal_(weights, std=weights[0].numel() ** -0.5)
    return model.eval()

"""Batches for audio language models, beside each model's own processor in a collator.

    PYTHONPATH=. python benchmarks/audio_llms.py LIBRISPEECH [MODEL ...]

Both sides build the same bucketed batches from the files on one thread, and are compared by CPU
time. The collator calls the processor once, and finds each answer by tokenizing it alone. fastio
tokenizes once for all epochs, so that is shown apart, without the token cache. The processors are
the real classes around small tokenizers. Exits with an error if fastio is not 8 times as fast.
"""

import os
import sys
import tempfile
import time
import warnings

import numpy as np
import soundfile
import torch

import fastio
from fastio.integrations.hf import collator, speech_dataset
from tests.integrations.audio_llms import NAMES, processor_of, tiny_model

TARGET, ROUNDS, BATCH_SIZE = 8, 3, 8
INSTRUCTION = "Transcribe the speech."


def processors_batch(name, rows):
    processor = processor_of(name)
    tokenizer = processor.tokenizer
    language = "language None<asr_text>" * (name == "qwen3_asr")
    answers = [language + row.text for row in rows]

    def chat(row, answer):
        clip = {"type": "audio", "path": row.path}
        messages = [
            {"role": "user", "content": [clip, {"type": "text", "text": INSTRUCTION}]},
            {"role": "assistant", "content": [{"type": "text", "text": answer}]},
        ]
        if name == "granite_speech":
            messages[0]["content"], messages[1]["content"] = f"<|audio|>{INSTRUCTION}", answer
        if name == "qwen3_asr":
            messages.insert(0, {"role": "system", "content": messages[0]["content"][1:]})
        return messages

    chats = list(map(chat, rows, answers))
    if name == "voxtral":  # It reads the files itself.
        inputs = processor.apply_chat_template(chats, continue_final_message=True)
    else:
        owner = processor if processor.chat_template else tokenizer
        texts = owner.apply_chat_template(chats, tokenize=False)
        audio = [soundfile.read(row.path, dtype="float32")[0] for row in rows]
        rate = {} if name == "granite_speech" else {"sampling_rate": 16000}
        inputs = processor(text=texts, audio=audio, padding=True, return_tensors="pt", **rate)
    ends = 0 if name == "voxtral" else 2
    sizes = [len(ids) + ends for ids in tokenizer(answers, add_special_tokens=False)["input_ids"]]
    mask = inputs["attention_mask"]
    is_answer = (mask.flip(1).cumsum(1).flip(1) <= torch.tensor(sizes)[:, None]) & (mask > 0)
    return {**inputs, "labels": inputs["input_ids"].where(is_answer, -100)}


def cpu_seconds(work):
    """With that of child processes, which tokenize the rows."""
    before = time.process_time() + sum(os.times()[2:4])
    result = work()
    return time.process_time() + sum(os.times()[2:4]) - before, result


def compare(name, corpus):
    def make():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FASTIO_CACHE_DIR"] = folder
            return speech_dataset(corpus, processor_of(name), instruction=INSTRUCTION)

    make()  # Loads libraries.
    start_seconds, dataset = cpu_seconds(make)
    plan = list(fastio.Loader(dataset, BATCH_SIZE, bucket=True).batch_sampler)
    rows = [[dataset.corpus[row] for row in batch] for batch in plan]
    collate_fn = collator(tiny_model(name), dataset)
    loader = fastio.Loader(dataset, batch_sampler=plan, collate_fn=collate_fn, num_workers=0)

    def learned(batches):
        return sum(int((batch["labels"] >= 0).sum()) for batch in batches)

    sides = (lambda: learned(loader), lambda: learned(processors_batch(name, r) for r in rows))
    results = np.array([[cpu_seconds(side) for side in sides] for _ in range(ROUNDS)])
    (ours, our_labels), (theirs, their_labels) = results.min(0)
    if our_labels != their_labels + len(dataset) * (name == "voxtral"):  # It leaves out the end.
        sys.exit(f"{name}: the two sides learn {our_labels:.0f} and {their_labels:.0f} tokens")
    start_ms, our_ms, their_ms = (
        1000 * each / len(dataset) for each in (start_seconds, ours, theirs)
    )
    print(
        f"{name}: {our_ms:.2f} ms a row against {their_ms:.2f} ms, {theirs / ours:.1f}x; "
        f"tokenizing once takes {start_ms:.2f} ms a row"
    )
    return theirs / ours


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*mel filter")
    torch.set_num_threads(1)
    corpus = fastio.Corpus(sys.argv[1])
    corpus = corpus.filter(corpus.durations <= 30)[:200]
    sys.exit(bool(min(compare(name, corpus) for name in sys.argv[2:] or NAMES) < TARGET))

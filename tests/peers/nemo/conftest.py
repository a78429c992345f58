"""These tests need an environment of their own, since NeMo pins Lightning."""

import json

import pytest
import sentencepiece

import fastio
from tests.conftest import DATA
from tests.loading.helpers import write_clips


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A manifest and a SentencePiece model: of the Hindi clips if they are there."""
    folder = tmp_path_factory.mktemp("nemo")
    if DATA.is_dir():
        corpus = fastio.Corpus(DATA / "commonvoice" / "hi" / "validated.tsv")
    else:
        corpus = fastio.Corpus.from_records(write_clips(folder, 12, rate=48000, seconds=(1, 2)))
    rows = [
        # Rounded down, since NeMo crops a clip to its duration.
        {"audio_filepath": str(row.path), "duration": int(seconds * 4) / 4, "text": row.text}
        for row, seconds in zip(corpus, corpus.durations, strict=True)
    ]
    for name, count in [("train", 12), ("one", 1), ("two", 2)]:
        (folder / f"{name}.json").write_text("".join(f"{json.dumps(r)}\n" for r in rows[:count]))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus.texts),
        model_prefix=folder / "tokenizer",
        vocab_size=128,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (folder / "vocab.txt").write_text("")
    return folder

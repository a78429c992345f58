"""SentencePiece and Hugging Face tokenizers."""

import pickle
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
import transformers

import fastio
from fastio.errors import FastioWarning, SettingError, TextError
from tests.text.samples import rows_of, tokenize

MODEL = Path(__file__).parent / "fixtures/pieces.model"
TEXTS = ["the cat sat", "", "a hat on the mat"]


@pytest.mark.parametrize("ends", [False, True])
def test_sentencepiece_gives_the_librarys_ids(ends):
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(MODEL))
    expected = [theirs.encode(text, add_bos=ends, add_eos=ends) for text in TEXTS]
    ours = pickle.loads(pickle.dumps(fastio.SentencePiece(MODEL, add_bos_eos=ends)))
    assert rows_of(tokenize(ours, TEXTS)) == [ours(text) for text in TEXTS] == expected
    assert [ours.decode(ids) for ids in tokenize(ours, TEXTS)] == TEXTS
    assert ours.pad_id == theirs.pad_id() == 3


def test_sentencepiece_counts_or_refuses_unknown_text():
    texts = ["cat", "", "éé cat ß"]
    with pytest.warns(FastioWarning):
        assert tokenize(fastio.SentencePiece(MODEL), texts).unknown_symbols == {"é": 2, "ß": 1}
    with pytest.raises(TextError, match=r"line 3.*U\+00E9"):
        tokenize(fastio.SentencePiece(MODEL, on_unknown="raise"), texts)


@pytest.mark.parametrize("model", ["absent.model", b"", b"not a model", __file__])
def test_a_bad_model_is_refused(model):
    with pytest.raises(SettingError, match="SentencePiece model"):
        fastio.SentencePiece(model)


@pytest.fixture
def word_level():
    words = ["[UNK]", "[END]", "[PAD]", "the", "cat", "sat", "a", "hat", "on", "mat"]
    model = tokenizers.models.WordLevel({word: id_ for id_, word in enumerate(words)}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A [END]", special_tokens=[("[END]", 1)]
    )
    tokenizer.enable_padding(pad_id=2)
    return tokenizer


def test_hugging_face_tokenizers_give_unpadded_ids_and_their_pad_id(word_level):
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=word_level, pad_token="[PAD]", unk_token="[UNK]"
    )
    for tokenizer in (word_level, wrapped, lambda text: wrapped(text)):
        assert rows_of(tokenize(tokenizer, TEXTS)) == [[3, 4, 5, 1], [1], [6, 7, 8, 3, 9, 1]]
    for tokenizer in (word_level, wrapped):
        with pytest.warns(FastioWarning, match=r"'\[UNK\]' x 2"):
            assert tokenize(tokenizer, ["a cat, sat", "the dog sat"]).pad_id == 2


def test_a_processor_stands_for_its_tokenizer(tmp_path):
    (tmp_path / "vocab.json").write_text('{"<unk>": 0, "|": 1, "A": 2, "<pad>": 3}')
    processor = transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")),
    )
    table = tokenize(processor, ["A AA", "A"])
    assert (rows_of(table), table.pad_id) == ([[2, 1, 2, 2], [2]], 3)

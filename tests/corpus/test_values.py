"""The values that a caller gives, and the ids that a manifest implies, are those trained on."""

import numpy as np
import pytest

from fastio import Corpus, SpeechDataset, precompute
from fastio.corpus.store import columns, opening
from fastio.errors import CorpusError, SettingError
from fastio.text import Characters
from tests.corpus.helpers import RATE, samples, write_clip, write_lines

TOKENIZER = Characters("abcdefghijklmnopqrstuvwxyz ")


@pytest.fixture
def manifest(tmp_path):
    rows = [
        {"path": f"c{n}.wav", "text": "old", "speaker": speaker, "language": "en"}
        for n, speaker in enumerate(["bob", "ann", "cy"])
    ]
    for n, row in enumerate(rows):
        write_clip(tmp_path / row["path"], seed=n)
    return write_lines(tmp_path / "m.txt", rows)


@pytest.fixture(params=["manifest", "index", "precomputed"])
def corpus(request, manifest, tmp_path, monkeypatch, cache):
    if request.param == "precomputed":
        precompute(manifest, tmp_path / "out", tokenizer=TOKENIZER, progress=False)
        return Corpus(tmp_path / "out")
    if request.param == "index":
        monkeypatch.setattr(opening, "MIN_ROWS", 1)
        monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 1)
        SpeechDataset(manifest, tokenizer=TOKENIZER)  # The index now has tokens.
    return Corpus(manifest)


def test_new_texts_are_tokenized(corpus):
    changed = corpus.with_column("text", ["new", None, "newer"])
    dataset = SpeechDataset(changed, tokenizer=TOKENIZER)
    assert [TOKENIZER.decode(item["tokens"].tolist()) for item in dataset] == ["new", "newer"]
    assert dataset.filtered_rows == {"no_transcript": 1}
    assert "tokens" not in SpeechDataset(changed)[0]
    assert changed.fingerprint() != corpus.fingerprint()
    assert corpus.texts == ["old"] * 3


def test_new_speakers_keep_the_numbers_of_known_names(corpus):
    changed = corpus.with_column("speaker", ["cy", "al", None])
    assert changed.speakers == ["cy", "al", ""]
    assert changed.rows([0, 1, 2]).speaker_numbers == [2, 3, -1]
    assert corpus.with_column("speaker", np.array([7, 3, 7])).speaker_map == {"3": 3, "7": 7}
    assert corpus.with_column("speaker", ["y", "x", "y"]).speaker_map == {"x": 0, "y": 1}
    assert corpus.with_column("speaker", [None] * 3).speakers is None


def test_new_languages_and_ids(corpus):
    changed = corpus.with_column("language", ["de", "en", "de"]).with_column("id", "xyz")
    assert [(row.id, row.language) for row in changed[1:]] == [("y", "en"), ("z", "de")]
    assert changed.extra_columns == ()
    assert changed.fingerprint() != corpus.fingerprint()


def test_a_column_that_cannot_take_effect_is_refused(manifest):
    corpus = Corpus(manifest, speaker_map={"ann": 0, "bob": 1, "cy": 2})
    for name, value in {"path": "a.wav", "offset": 0.1, "duration": 0.1, "channel": 0}.items():
        with pytest.raises(SettingError, match=f"from_records.*my_{name}"):
            corpus.with_column(name, [value] * 3)
    assert corpus.with_column("duration", [[1, 2]] * 3)[0]["duration"].tolist() == [1, 2]
    with pytest.raises(SettingError, match=r"speaker_map has no number.*'al'"):
        corpus.with_column("speaker", ["al"] * 3)
    with pytest.raises(SettingError, match="before joined"):
        corpus.joined(30).with_column("text", ["all"])
    with pytest.raises(CorpusError, match=r"row 1: 'text' is .*must be text"):
        corpus.with_column("text", ["a", ["b"], "c"])


def test_a_corpus_object_takes_no_channel(manifest):
    with pytest.raises(SettingError, match="pass channel= where that is opened"):
        SpeechDataset(Corpus(manifest), channel=0)


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        ([{"channel": 0}, {"channel": 1}, {}], ["call#ch0", "call#ch1", "call"]),
        (
            [{"offset": 1, "channel": 0}, {"offset": 1, "channel": 1}, {"offset": 2, "channel": 1}],
            ["call@1.000#ch0", "call@1.000#ch1", "call@2.000"],
        ),
        (
            [{"offset": 1, "duration": 0.5}, {"offset": 1, "duration": 1}],
            ["call@1.000+0.500", "call@1.000+1.000"],
        ),
        ([{"channel": 0, "id": "a"}, {"channel": 1, "id": "b"}], ["a", "b"]),
        ([{"duration": 3}, {"duration": 2.9}], ["call", "call"]),
    ],
)
def test_rows_that_start_together_have_ids_of_their_own(tmp_path, rows, ids):
    path = write_clip(tmp_path / "call.wav", 3, channels=2)
    corpus = Corpus.from_records({"path": path, "text": "a", **row} for row in rows)
    assert corpus.ids == [row.id for row in corpus] == ids
    assert corpus[::-1].ids == ids[::-1]
    assert [part.id for part in corpus.joined(30, keep_order=True)[0].parts] == ids


def test_two_sides_of_a_call_through_an_index_and_a_cache(tmp_path, monkeypatch, cache):
    write_clip(tmp_path / "call.wav", 1, channels=2)
    rows = [{"path": "call.wav", "text": "a", "channel": channel} for channel in (0, 1)]
    monkeypatch.setattr(opening, "MIN_ROWS", 1)
    monkeypatch.setattr(columns, "MAX_COPIED_ROWS", 1)
    corpus = Corpus(write_lines(tmp_path / "m.txt", rows))
    assert isinstance(corpus.table.texts, columns.MappedStrings)
    # Saved states hold this.
    assert (
        corpus.fingerprint() == "7cbe83eb954c77e85b1fe4d39c9770b4aa87143ebd0cb069c12c2fc51dffe63f"
    )
    precompute(corpus, tmp_path / "out", sample_rate=RATE, progress=False)
    assert Corpus(tmp_path / "out").ids == corpus.ids == ["call#ch0", "call#ch1"]
    heard = SpeechDataset(tmp_path / "out")[1]["audio"]
    np.testing.assert_array_equal(heard, samples(1, channels=2)[:, 1])

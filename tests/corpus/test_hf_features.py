"""What `datasets` notes about its columns."""

import datasets
import pytest

from fastio import Corpus, SpeechDataset
from tests.corpus.helpers import encoded

pytestmark = pytest.mark.usefixtures("cache")


@pytest.mark.parametrize("is_saved", [False, True])
def test_class_labels_and_a_cast_rate(tmp_path, is_saved):
    audio = [{"bytes": encoded(0.25), "path": None}] * 3
    columns = {"audio": audio, "text": ["a"] * 3, "language": [1, 0, -1], "label": [1, 1, 0]}
    dataset = datasets.Dataset.from_dict(columns)
    dataset = dataset.cast_column("language", datasets.ClassLabel(names=["hi", "cy", "af"]))
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    dataset = dataset.cast_column("audio", datasets.Audio(16000))
    dataset.to_parquet(tmp_path / "a.parquet")
    source = tmp_path / "a.parquet" if is_saved else dataset
    corpus = Corpus(source)
    assert (corpus.languages, corpus.language_map) == (
        ["cy", "hi", ""],
        {"hi": 0, "cy": 1, "af": 2},
    )
    assert (corpus.sample_rate, corpus[0]["label"]) == (16000, 1)
    assert Corpus(source, columns={"text": "label"}).texts == ["yes", "yes", "no"]
    assert len(SpeechDataset(source)[0]["audio"]) == 4000
    assert len(SpeechDataset(source, sample_rate=24000)[0]["audio"]) == 6000

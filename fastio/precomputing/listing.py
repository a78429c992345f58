"""`precompute` for rows that list their clips: it computes the clips, and stores the rows too."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastio.corpus import Corpus
from fastio.corpus.store.listed_rows import pack_rows, whole_rows
from fastio.corpus.store.table_arrays import Arrays
from fastio.dataset import SpeechDataset
from fastio.errors import CorpusError, SettingError


class Listing:
    """`corpus` is the dataset's, ready to be stored. `unusable` has the cause for its bad rows."""

    def __init__(self, dataset: SpeechDataset, corpus: Corpus, unusable: dict[int, str]) -> None:
        if not (len(corpus.clips) and dataset.clip_source.declared.audio_keys):
            raise SettingError("these rows load no audio, so there is nothing to precompute")
        self.dataset, self._corpus, self._unusable = dataset, corpus, unusable
        self.clips = copy.copy(dataset)
        """A dataset with a row for each clip."""
        vars(self.clips).update(corpus=corpus.clips, clip_source=dataset.clip_source.of_clips())

    def kept(self, is_good: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """From which clips are good to which rows are stored, and which clips."""
        rows = np.zeros(len(self._corpus), bool)
        rows[whole_rows(self._corpus.table, is_good)] = True
        rows[list(self._unusable)] = False
        if not (clips := np.repeat(rows, self._corpus.clip_counts)).any():
            raise CorpusError(f"no row with audio can be used: {[*self._unusable.values()][:1]}")
        return rows, clips

    def written(self, rows: NDArray[np.bool_], causes: list[str]) -> tuple[dict[str, Any], Arrays]:
        """What the catalogue's header and arrays gain. `causes` are those of the bad clips."""
        header, arrays = pack_rows(self._corpus.filter(rows))
        header["extra"] = list(self.dataset.clip_source.declared.extras.items())
        return header | {"left_out": [*self._unusable.values(), *causes]}, arrays

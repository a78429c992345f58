"""The Corpus class."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastio.cache.layout import is_cache_folder
from fastio.corpus.editing import with_column
from fastio.corpus.formats.records import Records
from fastio.corpus.interpret.roles import find_column
from fastio.corpus.joining import joined
from fastio.corpus.reading import Reading
from fastio.corpus.splitting import held_out_rows
from fastio.corpus.store import opening as index
from fastio.corpus.store.durations import measure_durations, stored_seconds
from fastio.corpus.store.tables import stored_fingerprint
from fastio.corpus.table.arrays import load_array
from fastio.corpus.table.clip_lists import clip_numbers, refuse_clip_lists, total_seconds
from fastio.corpus.table.extras import Extra, StoredCell
from fastio.corpus.table.provenance import EXTRA
from fastio.corpus.table.strings import Indices
from fastio.corpus.table.table import Rows, Table
from fastio.corpus.table.utterance import Utterance
from fastio.corpus.timed.windows import windows
from fastio.errors import SettingError
from fastio.limits import DEFAULT_LIMITS, Limits

_EXTRAS_SHOWN = 4


class Corpus:
    """A table of utterances, in the manifest's order.

    Args:
        source: A corpus folder, a manifest, a pattern such as `shard-{000..127}.tar`, a list
            of those or of audio files, a `datasets.Dataset`, a Lhotse `CutSet`, or a folder that
            `precompute` or `fastio index` wrote.
            Folders, manifests and shards may be `s3://`, `gs://`, `hf://` or `https://` URLs.
        format: The reader to use, if not the one that the content suggests.
        audio_root: The folder or URL of the audio, if the manifest's paths do not lead there.
            Leading folders of those paths are dropped until the files are found.
        columns: The manifest's column (name or position) for any of `path`, `text`, `id`,
            `duration`, `offset`, `end`, `speaker`, `language`, `channel` and `skip`. None leaves
            one out.
        speaker_map: Each speaker's number. By default, a list's own numbers; else those of the
            training list beside a held-out one; else the position among the sorted names.
        language_map: The same for languages.
        split: The split or splits to read, of a manifest that has a column for them.
        subset: The same for a manifest's subsets, such as GigaSpeech's "XL".
        channel: The channel of every row that names none, from 0. By default, the mean of all.
        timed: The folder of the subtitles, TextGrids and other timed files, or a pattern for
            them, if they are not with the audio. False reads none.
        encoding: For text that is not UTF-8, UTF-16 or UTF-32.
        allow_commands: Whether to run the shell commands that a Kaldi or Lhotse manifest gives
            in place of files.
        limits: Bounds on lines, unpacked sizes and audio headers.

    Example:
        >>> corpus = Corpus("LJSpeech-1.1")
        >>> train, held_out = corpus.filter(corpus.durations < 10).split(100)
    """

    def __init__(
        self,
        source: Any,
        *,
        format: str | None = None,
        audio_root: str | os.PathLike[str] | None = None,
        columns: Mapping[str, str | int | None] | None = None,
        speaker_map: Mapping[str, int] | None = None,
        language_map: Mapping[str, int] | None = None,
        split: str | Sequence[str] | None = None,
        subset: str | Sequence[str] | None = None,
        channel: int | None = None,
        timed: str | os.PathLike[str] | Literal[False] | None = None,
        encoding: str | None = None,
        allow_commands: bool = False,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        numberings = {"speaker": speaker_map, "language": language_map}
        is_index = index.is_index_folder(source)
        if is_index or is_cache_folder(source):
            given: dict[str, object] = {
                "format": format,
                "audio_root": audio_root,
                "columns": columns or None,
                "timed": timed,
            }
            given |= {"split": split, "subset": subset, "channel": channel, "encoding": encoding}
            if unusable := [name for name, value in given.items() if value is not None]:
                raise SettingError(
                    f"{source} is {'an index' if is_index else 'a cache'}, so "
                    f"{' and '.join(unusable)} cannot apply"
                )
            stored = index.open_folder(source, limits) if is_index else _precomputed_table(source)
            self._table: Table = stored.renumbered(numberings, str(source))
        else:
            reading = Reading.checked(
                source,
                format=format,
                audio_root=audio_root,
                columns=columns,
                speaker_map=speaker_map,
                language_map=language_map,
                split=split,
                subset=subset,
                channel=channel,
                timed=timed,
                encoding=encoding,
                allow_commands=allow_commands,
                limits=limits,
            )
            self._table = index.through_index(reading.source, reading.choices, reading.table)
        self._limits = limits
        self._durations: NDArray[np.float64] | None = None
        self._clips: Corpus | None = None
        self._filtered_rows = self._table.provenance.skipped_rows
        self._is_subset = False

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]], **options: Any) -> "Corpus":
        """A corpus of dicts with `path` and any of `text`, `id`, `offset`, `duration`, `speaker`,
        `language` and `channel`. Other keys are extra columns. `options` are those of `Corpus`.
        """
        if options.get("split") or options.get("subset"):
            records = list(records)  # A held-out split reads them again, for the speakers' numbers.
        return cls(Records(records), **options)

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> "Corpus": ...
    def __getitem__(self, index: int | slice) -> "Utterance | Corpus":
        if isinstance(index, slice):
            return self.select(np.arange(*index.indices(len(self))))
        [row] = self._checked([operator.index(index)])
        return Utterance(self, self._table, row)

    def __iter__(self) -> Iterator[Utterance]:
        return (Utterance(self, self._table, row) for row in range(len(self)))

    def __repr__(self) -> str:
        filtered = f", {self._filtered_rows} filtered out" if self._filtered_rows else ""
        table, uses = self._table, self._table.provenance.columns
        known = [
            f"{use.role} from {use.place} ({use.sample!r})" for use in uses if use.role != EXTRA
        ]
        extra = [f"{use.place} ({use.sample!r})" for use in uses if use.role == EXTRA]
        extra[_EXTRAS_SHOWN:] = ["..."] * (len(extra) > _EXTRAS_SHOWN)
        where = "no audio found in" if table.provenance.audio_is_missing else "audio in"
        clips = self.clips.table
        rows = f"rows with {len(clips)} clips" if table.clip_lists else "utterances"
        facts = [
            f"Corpus of {len(self)} {rows}{filtered}",
            ", ".join(known),
            extra and f"extra {', '.join(extra)}",
            len(clips) and f"{where} {', '.join(map(repr, clips.audio_folders()))}",
        ]
        return f"<{'; '.join(map(str, filter(None, facts)))}>"

    @property
    def table(self) -> Table:
        """The columns behind the rows. For fastio's other folders; not part of the public API."""
        return self._table

    @property
    def durations(self) -> NDArray[np.float64]:
        """Seconds, read-only. Those that the manifest lacks are read from the files' headers on
        first use, and are NaN for a file that cannot be read.
        """
        if self._durations is None and self._table.clip_lists:
            self._durations = total_seconds(self._table, self.clips.durations)
        elif self._durations is None:
            self._durations = measure_durations(self._table, self._limits)
        view = self._durations.view()
        view.flags.writeable = False
        return view

    @property
    def clips(self) -> "Corpus":
        """Where rows list their clips, a corpus with a row for each of those; else this one."""
        if (lists := self._table.clip_lists) is None:
            return self
        if self._clips is None or self._clips._table is not lists.clips:
            self._clips = self.with_table(lists.clips)
        return self._clips

    @property
    def clip_counts(self) -> NDArray[np.int64]:
        """How many clips each row has."""
        lists = self._table.clip_lists
        return np.diff(lists.bounds) if lists else np.ones(len(self), np.int64)

    @property
    def ids(self) -> list[str]:
        return [name for ids in self._table.ids_in_steps() for name in ids]

    @property
    def texts(self) -> list[str]:
        return list(self._table.texts)

    @property
    def speakers(self) -> list[str] | None:
        """Each row's speaker, empty where it has none; None if no row has one."""
        return self._table.speakers.all_names() if self._table.speakers else None

    @property
    def languages(self) -> list[str] | None:
        """Each row's language, empty where it has none; None if no row has one."""
        return self._table.languages.all_names() if self._table.languages else None

    @property
    def speaker_map(self) -> dict[str, int]:
        """The number that each speaker has in a batch."""
        return dict(self._table.speakers.numbering) if self._table.speakers else {}

    @property
    def language_map(self) -> dict[str, int]:
        """The number that each language has in a batch."""
        return dict(self._table.languages.numbering) if self._table.languages else {}

    @property
    def sample_rate(self) -> int | None:
        """The rate at which the source asks for its audio, as a `datasets` cast does; else None."""
        return self._table.sample_rate

    @property
    def filtered_rows(self) -> int:
        """How many rows `filter` and the manifest's skip marks have removed on the way here."""
        return self._filtered_rows

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """The names that `extra_values` takes."""
        return tuple(self._table.extras)

    @property
    def tracks(self) -> tuple[str, ...]:
        """The names of the recordings' timed text, such as "cues", "words" and "speakers"."""
        return self._table.tracks.names

    def durations_of(self, rows: Indices) -> NDArray[np.float64]:
        """`durations[rows]`, without a copy of an index's column. Not part of the public API."""
        stored = stored_seconds(self._table)
        return (self.durations if stored is None else stored).take(rows)

    def rows(self, indices: Sequence[int]) -> Rows:
        """What loading these rows needs. Thread-safe, and holds the GIL for rows in files."""
        return self._table.rows(self._checked(indices))

    def extra_values(self, name: str, indices: Sequence[int]) -> list[Any]:
        """Numbers, strings or arrays; None for a row without a value. A `.npy` path is loaded."""
        rows = self._checked(indices)
        values = list(map(self._extra(name).value, rows))
        roots = [self._table.roots[number] for number in self._table.pick("root", rows)]
        return [self._loaded(value, root) for value, root in zip(values, roots, strict=True)]

    def _loaded(self, value: Any, root: Any) -> Any:
        if isinstance(value, StoredCell):
            return value.load(root.fetcher)
        return load_array(value, root, self._limits) if _is_array_file(value) else value

    def names_array_files(self, name: str, rows: Sequence[int]) -> bool:
        """Whether `extra_values` would open a file. Not part of the public API."""
        return any(map(_is_array_file, map(self._extra(name).value, rows)))

    def _extra(self, name: str) -> Extra:
        column = name if name in self._table.extras else find_column(name, self._table.extras)
        if column is None:
            known = ", ".join(map(repr, self.extra_columns)) or "none"
            raise SettingError(f"the corpus has no extra column {name!r}; it has {known}")
        return self._table.extras[column]

    def with_table(self, table: Table, durations: NDArray[np.float64] | None = None) -> "Corpus":
        """A copy with other rows, and their `durations` if known. Not part of the public API."""
        derived = copy.copy(self)
        derived._table, derived._durations = table, durations
        return derived

    def with_column(self, name: str, values: Iterable[Any]) -> "Corpus":
        """A copy with a column of numbers, strings, arrays or paths of `.npy` files.

        "text", "speaker", "language" and "id" replace the rows' own; any other name is an extra.
        """
        cells = list(values)
        if len(cells) != len(self):
            raise SettingError(f"{len(cells)} values for {name!r}, but {len(self)} rows")
        return self.with_table(with_column(self._table, name, cells), self._durations)

    def select(self, indices: ArrayLike) -> "Corpus":
        """These rows, in this order."""
        rows = np.asarray(indices)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise SettingError("select takes a list of row numbers; filter takes a mask")
        if rows.size:
            self._checked([int(rows.min()), int(rows.max())])
            rows = np.where(rows < 0, rows + len(self), rows) if rows.min() < 0 else rows
        chosen: Indices = np.ascontiguousarray(rows, np.int64)
        is_stored = stored_seconds(self._table) is not None
        durations = None if is_stored or self._durations is None else self._durations[chosen]
        selected = self.with_table(self._table.take(chosen), durations)
        selected._is_subset = True
        if (lists := self._table.clip_lists) and (measured := self.clips._durations) is not None:
            selected.clips._durations = measured[clip_numbers(lists, chosen)]
        return selected

    def filter(self, keep: Callable[[Utterance], object] | ArrayLike) -> "Corpus":
        """The rows for which a predicate, or a boolean mask, is true."""
        if callable(keep):
            mask = np.fromiter((bool(keep(row)) for row in self), bool, len(self))
        else:
            mask = np.asarray(keep)
        if mask.shape != (len(self),) or (mask.size and mask.dtype != bool):
            raise SettingError(
                f"filter takes a function or {len(self)} booleans, got {mask.dtype} {mask.shape}"
            )
        kept = self.select(np.flatnonzero(mask))
        kept._filtered_rows += len(self) - len(kept)
        return kept

    def split(self, held_out: int | float, *, seed: int = 0) -> tuple["Corpus", "Corpus"]:
        """The rest, and a random `held_out` rows (a count or a fraction); both keep their order.

        The choice follows from the seed and the ids, not from the order of the rows. A recording's
        cues or windows stay together, so the count is then as near as whole recordings allow.
        """
        is_fraction = isinstance(held_out, float) and 0 < held_out < 1
        count = max(1, round(held_out * len(self))) if is_fraction else held_out
        if not 0 < count < len(self) or count != int(count):
            raise SettingError(
                f"cannot hold out {held_out!r} of {len(self)} rows; give a count or a fraction "
                "that leaves rows in both parts"
            )
        held = held_out_rows(self._table, int(count), seed)
        return self.select(np.flatnonzero(~held)), self.select(np.flatnonzero(held))

    def joined(
        self,
        max_seconds: float,
        *,
        by: str | Sequence[str] = (),
        gap_seconds: float = 0.0,
        keep_order: bool = False,
    ) -> "Corpus":
        """A corpus whose rows are several clips end to end, with each clip used once.

        Args:
            max_seconds: The most that a row of several clips lasts. A longer clip stays alone.
            by: The columns in which a row's clips must agree: "speaker", "language", "path" or
                extra ones.
            gap_seconds: Silence between two clips.
            keep_order: Join each clip to the next, rather than fill the rows as far as possible.

        Example:
            >>> row = corpus.joined(30, by="language")[0]
            >>> [(part.start, part.end, part.text) for part in row.parts]
        """
        refuse_clip_lists(self._table, "joined")
        by = [by] if isinstance(by, str) else list(by)
        table = joined(self._table, max_seconds, by, gap_seconds, keep_order, self._limits)
        return self.with_table(table)

    def windows(
        self,
        max_seconds: float,
        *,
        at: Literal["pauses", "grid"] = "pauses",
        hop_seconds: float | None = None,
    ) -> "Corpus":
        """A corpus whose rows are unbroken spans of the recordings. Shorter clips stay as they are.

        Args:
            max_seconds: The most that a window lasts.
            at: "pauses" joins neighbouring cues with the audio between them, and cuts no word.
                "grid" needs no text; a window holds the words whose middle is inside it.
            hop_seconds: From one window of the grid to the next. By default, `max_seconds`.

        Example:
            >>> train, held_out = Corpus("talks").windows(30).split(0.05)
        """
        refuse_clip_lists(self._table, "windows")
        table, left_out = windows(
            self._table,
            max_seconds,
            at,
            hop_seconds,
            is_subset=self._is_subset,
            limits=self._limits,
        )
        cut = self.with_table(table)
        cut._filtered_rows += left_out
        return cut

    def __add__(self, other: "Corpus") -> "Corpus":
        if not isinstance(other, Corpus):
            return NotImplemented
        durations = None
        if self._durations is not None and other._durations is not None:
            durations = np.concatenate([self._durations, other._durations])
        joined = self.with_table(self._table + other._table, durations)
        joined._filtered_rows += other._filtered_rows
        joined._is_subset |= other._is_subset
        return joined

    def fingerprint(self) -> str:
        """A digest of the rows' ids, spans and texts, which moving the corpus does not change."""
        return stored_fingerprint(self._table) or self._table.fingerprint()

    def _checked(self, indices: Sequence[int]) -> Sequence[int]:
        if not len(indices):
            return indices
        count, lowest, highest = len(self), min(indices), max(indices)
        if lowest < -count or highest >= count:
            wrong = lowest if lowest < -count else highest
            raise IndexError(f"row {wrong} is outside a corpus of {count} rows")
        return [index % count for index in indices] if lowest < 0 else indices


def _precomputed_table(folder: Any) -> Table:
    from fastio.corpus.store.catalogue import open_table  # It imports features and tokenizers.

    return open_table(folder)


def _is_array_file(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(".npy")

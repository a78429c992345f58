"""A source and the caller's choices, from which its table is read."""

import codecs
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from fastio.corpus.discover.held_out import numbered_like_training
from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.discover.shard_lists import scan_sharded_manifests
from fastio.corpus.discover.sources import in_fixed_order, read_source
from fastio.corpus.interpret.building import build_table
from fastio.corpus.interpret.roles import check_column_map
from fastio.corpus.parse.chunks import Options
from fastio.corpus.store.opening import through_index
from fastio.corpus.table.table import Numberings, Table
from fastio.corpus.timed.recordings import Recordings
from fastio.errors import CorpusError, SettingError
from fastio.limits import DEFAULT_LIMITS, Limits
from fastio.storage.paths import given_path
from fastio.storage.remote import is_url
from fastio.storage.view import viewing


@dataclass(frozen=True)
class Reading:
    source: Any
    remote_root: str | None
    """The `audio_root`, if that is a URL."""
    numberings: Numberings
    channel: int | None
    options: Options
    timed: str | Literal[False] | None = None

    @classmethod
    def checked(
        cls,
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
    ) -> "Reading":
        """From the arguments of `Corpus`."""
        remote_root = audio_root if isinstance(audio_root, str) and is_url(audio_root) else None
        options = Options(
            audio_root=None if remote_root else _checked_folder(audio_root),
            columns=check_column_map(columns),
            encoding=_checked_encoding(encoding),
            allow_commands=allow_commands,
            limits=limits,
            format=format,
            split=_checked_names("split", split),
            subset=_checked_names("subset", subset),
        )
        channel = None if channel is None else _checked_channel(channel, limits)
        numberings = {"speaker": speaker_map, "language": language_map}
        return cls(
            in_fixed_order(source), remote_root, numberings, channel, options, _checked_timed(timed)
        )

    @property
    def choices(self) -> dict[str, Any]:
        """All but the source that decides the rows."""
        others = dict.fromkeys(["source", "options", "inputs", "applied", "recordings"])
        return {**vars(self), **vars(self.options), **others}

    @contextmanager
    def started(self, inputs: Inputs) -> Iterator[Options]:
        """`inputs` gains what is read and looked at in the block."""
        with viewing(inputs.view):
            root = given_path(self.remote_root) if self.remote_root else self.options.audio_root
            yield replace(self.options, audio_root=root, inputs=inputs)

    def table(self, inputs: Inputs, *, is_asked_for: bool = True) -> Table:
        """`is_asked_for` is False where only its speakers' numbers are wanted."""
        with self.started(inputs) as options:
            if self.timed is not False:
                recordings = Recordings(self.timed, self.channel, must_apply=is_asked_for)
                options = replace(options, recordings=recordings)
            name, chunks, accounts = read_source(self.source, options)
            scan_sharded_manifests(self.source, options)
            table = build_table(chunks, name, options, {})
            if options.encoding and "encoding" not in options.applied:
                raise SettingError(f"{name} has no text files, so encoding cannot apply")
            for account in accounts:
                account.check(table)
            if options.recordings:
                table = options.recordings.finish(table, name, options)
            table = table.renumbered(self.numberings, name)
            read = partial(self._training_table, inputs)
            table = numbered_like_training(table, self.source, options, read)
        return table if self.channel is None else table.with_channel(self.channel)

    def _training_table(self, inputs: Inputs, source: Any, changes: dict[str, Any]) -> Table:
        numberings, options = dict.fromkeys(self.numberings), replace(self.options, **changes)
        reading = replace(self, source=source, numberings=numberings, options=options)
        return through_index(
            source, reading.choices, partial(reading.table, is_asked_for=False), inputs
        )


def _checked_folder(audio_root: str | os.PathLike[str] | None) -> Path | None:
    if audio_root is None:
        return None
    folder = given_path(audio_root)
    if not folder.is_dir():
        raise CorpusError(f"audio_root={str(folder)!r} is not a folder")
    return folder


def _checked_timed(timed: Any) -> str | Literal[False] | None:
    if timed is None or timed is False:
        return timed
    if not isinstance(timed, str | os.PathLike) or not (name := os.fspath(timed)):
        raise SettingError(
            f"timed must be the folder of the timed files, a pattern or False, got {timed!r:.60}"
        )
    return name if is_url(name) else os.path.abspath(os.path.expanduser(name))


def _checked_names(argument: str, names: str | Sequence[str] | None) -> tuple[str, ...]:
    if names is None:
        return ()
    listed = list(names) if isinstance(names, list | tuple | set) else [names]
    if not listed or not all(isinstance(name, str | Integral) for name in listed):
        raise SettingError(f"{argument} must be a name or a list of names, got {names!r}")
    return tuple(sorted(map(str, listed)))


def _checked_channel(channel: int, limits: Limits) -> int:
    if not isinstance(channel, Integral) or not 0 <= channel < limits.max_channels:
        raise SettingError(f"channel must be 0 to {limits.max_channels - 1}, got {channel!r}")
    return channel


def _checked_encoding(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        b"0000".decode(encoding, "replace")
    except (LookupError, ValueError):
        raise SettingError(f"encoding={encoding!r} is not a text encoding") from None
    return codecs.lookup(encoding).name

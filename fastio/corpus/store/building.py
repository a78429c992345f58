"""`fastio index`: builds an index in a folder of the user's choice, on one machine or many."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastio._util.atomic import PARTIAL_NAME, locked
from fastio._util.progress import progress_bar
from fastio._util.ray import cluster
from fastio.corpus.discover.inputs import Inputs
from fastio.corpus.discover.shard_lists import scans_of_source
from fastio.corpus.reading import Reading
from fastio.corpus.store import opening, scanning, schema
from fastio.corpus.store.scanning import Scan
from fastio.corpus.table.table import Table
from fastio.errors import CorpusError, FastioError, SettingError, StorageError
from fastio.storage import remote
from fastio.storage.paths import given_path, path_of
from fastio.storage.patterns import expand_ranges
from fastio.storage.view import Answers


def build_index(
    reading: Reading, out: Path, *, shard: tuple[int, int] | None = None, ray: str | None = None
) -> int:
    """Gives the number of shards that other parts have yet to scan. At 0, the index is written."""
    if shard and not 0 <= shard[0] < shard[1]:
        raise SettingError(f"--shard I/N needs I from 0 to N - 1, got {shard[0]}/{shard[1]}")
    given = reading.source if isinstance(reading.source, list) else [reading.source]
    _refuse_secret(next(filter(remote.has_secret, map(str, given)), None))  # Before any scan.
    out = out.expanduser().absolute()
    folder, path = out / "scans", out / opening.FILE_NAME
    with _writing_to(out):
        folder.mkdir(parents=True, exist_ok=True)
    if shard or ray:
        with reading.started(Inputs(scans_folder=folder)) as options:
            scans = scans_of_source(reading.source, options)
        own = scans[shard[0] :: shard[1]] if shard else scans
        _scan_on_ray(own, ray) if ray else scanning.finish(own)
        if missing := sum(not scan.is_done for scan in scans):
            return missing
    with locked(path):  # Several parts may finish together.
        table = reading.table(inputs := Inputs(scans_folder=folder))
        _refuse_unfit(table, inputs)
        table = opening.with_seconds(table, reading.options.limits)
        with _writing_to(out):
            for left in (*out.iterdir(), *folder.iterdir()):
                if PARTIAL_NAME.fullmatch(left.name):  # Of a part that was killed.
                    left.unlink(missing_ok=True)
            listed = [*given, reading.timed] if reading.timed else given
            opening.seal_manifests(inputs, table)
            opening.save(path, table, inputs, _listings(listed, inputs, out))
    return 0


def _listings(source: list[Any], inputs: Inputs, out: Path) -> Answers:
    """What the source's folders and patterns held, by which a file that is added will be seen."""
    tops = {str(given_path(name)) for item in source for name in expand_ranges(os.fspath(item))}
    answers = inputs.view.answers

    def is_below(folder: str, above: set[str]) -> bool:
        return not above.isdisjoint([folder, *map(str, path_of(folder).parents)])

    folders = {
        folder: found
        for folder, found in answers["folders"].items()
        if is_below(folder, tops) and not is_below(folder, {str(out)})
    }
    return {**answers, "kinds": {}, "searches": inputs.view.all_searches(), "folders": folders}


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError.of_writing(folder, error) from None


def _refuse_secret(url: str | None) -> None:
    if url:
        raise CorpusError(
            f"{remote.shown(url)} has a password or a query, which may be secret and so is not "
            "written to an index; use s3://, gs:// or hf://, or give the URL to SpeechDataset"
        )


def _refuse_unfit(table: Table, inputs: Inputs) -> None:
    _refuse_secret(opening.secret_url(table, inputs))
    if not schema.can_store(table):
        raise CorpusError("an index cannot hold commands; store their audio with fastio precompute")
    if table.provenance.audio_is_missing:
        raise CorpusError("an index holds where the audio is, so give that with --audio-root")
    for place in (place for place, version in inputs.versions.items() if version is None):
        raise CorpusError(
            f"{remote.shown(place)}: the server gives neither ETag nor Last-Modified, so an index "
            "could not tell when it changes; turn one of them on, or download the manifest"
        )


def _scan_on_ray(scans: Sequence[Scan], address: str) -> None:
    """The results come back, so the nodes need to reach the shards but not the index's folder."""
    missing = [scan for scan in scans if not scan.is_done]
    with (
        cluster(address, "indexing") as ray,
        progress_bar("Scanning shards", len(missing)) as advance,
    ):
        task = ray.remote(_make)
        waiting = {task.remote(scan): scan for scan in missing}
        try:
            while waiting:
                [finished], _ = ray.wait(list(waiting))
                scan = waiting.pop(finished)
                if isinstance(result := ray.get(finished), FastioError):
                    raise result
                scan.memo.write(*result)
                advance(1)
        finally:
            for unfinished in waiting:
                ray.cancel(unfinished)


def _make(scan: Scan) -> tuple[bytes, str] | FastioError:
    """An error is returned, since Ray would bury a raised one in its own traceback."""
    try:
        return scan.made(), scan.version
    except FastioError as error:
        return error

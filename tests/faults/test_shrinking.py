"""A file that is cut off or removed while it is in use: an error, or else all of the data."""

import io
import os
import shutil
import tarfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import fastio
from fastio.audio._open import open_clip
from fastio.audio.source import AudioSource
from fastio.errors import AudioError, CacheError, CorpusError, FastioError
from fastio.limits import DEFAULT_LIMITS
from tests.loading.helpers import assert_same_batches

NOISE = np.random.default_rng(0).uniform(-0.4, 0.4, (6, 16000))


def encoded(row, suffix):
    file = io.BytesIO()
    soundfile.write(file, NOISE[row], 16000, format=suffix.upper())
    return file.getvalue()


def write_corpus(folder, kind):
    """The dataset, and the file that its last row needs."""
    container, _, suffix = kind.rpartition("-")
    clips = [encoded(row, "wav" if suffix == "npy" else suffix) for row in range(6)]
    if container == "tar":
        with tarfile.open(path := folder / "shard.tar", "w") as archive:
            for row, clip in enumerate(clips):
                member = tarfile.TarInfo(f"{row}.{suffix}")
                member.size = len(clip)
                archive.addfile(member, io.BytesIO(clip))
        return fastio.Corpus(path), path
    if container == "parquet":
        path = folder / "rows.parquet"
        pq.write_table(pa.table({"audio": clips}), path, row_group_size=1)
        return fastio.Corpus(path), path
    records = []
    for row, clip in enumerate(clips):
        (path := folder / f"{row}.audio").write_bytes(clip)
        np.save(folder / f"{row}.npy", NOISE[row])
        records.append({"path": str(path), "text": "a", "noise": str(folder / f"{row}.npy")})
    return fastio.Corpus.from_records(records), folder / "5.npy" if suffix == "npy" else path


def loader_of(corpus, kind, **options):
    extra = ["noise"] if kind == "npy" else None
    dataset = fastio.SpeechDataset(corpus, sample_rate=16000, extra=extra, **options)
    return fastio.Loader(dataset, 1, num_workers=1, prefetch_factor=1)


def cut(path):
    os.truncate(path, path.stat().st_size * 5 // 7)


KINDS = ["wav", "flac", "mp3", "ogg", "tar-flac", "tar-mp3", "parquet-flac", "npy"]


@pytest.mark.parametrize("fault", [cut, os.remove])
@pytest.mark.parametrize(
    ("kind", "read_ahead"), [*((kind, 0) for kind in KINDS), ("wav", 2), ("tar-mp3", 2)]
)
def test_in_mid_epoch(tmp_path, kind, fault, read_ahead):
    corpus, path = write_corpus(tmp_path, kind)
    expected = list(loader_of(corpus, kind))
    batches = iter(loader_of(corpus, kind, read_ahead=read_ahead))
    delivered = [next(batches)]
    fault(path)
    with pytest.raises(FastioError, match=path.name):
        delivered.extend(batches)
    assert_same_batches(delivered, expected[: len(delivered)])


def cut_after_the_header(path, source):
    with open_clip(source, DEFAULT_LIMITS) as clip:
        os.truncate(path, source.start_byte + 1000)
        return clip.read(0, clip.samples, -1)


@pytest.mark.parametrize("kind", ["wav", "flac", "tar-flac"])
def test_between_the_header_and_the_samples(tmp_path, kind):
    corpus, path = write_corpus(tmp_path, kind)
    with pytest.raises(AudioError, match=path.name):
        cut_after_the_header(path, corpus.table.source(5))


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_a_short_lossy_clip_is_already_read_and_a_long_one_fails(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"clip.{suffix}", NOISE[0], 16000)
    whole = fastio.load(path)[0].numpy().ravel()
    assert np.array_equal(cut_after_the_header(path, AudioSource(str(path))).ravel(), whole)
    large = {"compression_level": 0, "bitrate_mode": "CONSTANT" if suffix == "mp3" else None}
    with soundfile.SoundFile(path, "w", 16000, 1, **large) as file:
        for _ in range(20):
            file.write(NOISE.ravel())
    with pytest.raises(AudioError, match=path.name):
        cut_after_the_header(path, AudioSource(str(path)))


# A shard that has changed once is never read again, so these are the files of single rows.
@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "ogg", "npy"])
def test_at_any_moment(tmp_path, kind):
    corpus, path = write_corpus(tmp_path, kind)
    dataset, content = loader_of(corpus, kind).dataset, path.read_bytes()
    expected, is_over = fastio.collate([dataset[5]]), threading.Event()

    def cut_and_restore():
        chance = np.random.default_rng(0)
        with open(path, "r+b", buffering=0) as file:
            while not is_over.wait(chance.uniform(0, 0.001)):
                # An MP3 may lose its last frame unnoticed, as some encoders count one too many.
                size = chance.integers(len(content) * 5 // 7)
                # An Ogg file that is cut between two pages is a valid shorter one.
                size = file.truncate(size + content.startswith(b"OggS", size))
                is_over.wait(chance.uniform(0, 0.0005))
                os.pwrite(file.fileno(), content[size:], size)

    thread, whole, failed = threading.Thread(target=cut_and_restore), 0, 0
    thread.start()
    try:
        while min(whole, failed) < 30:
            assert thread.is_alive() and whole + failed < 200_000
            try:
                assert_same_batches([fastio.collate([dataset[5]])], [expected])
                whole += 1
            except FastioError:
                failed += 1
    finally:
        is_over.set()
        thread.join()


def test_a_parquet_file_while_it_is_scanned(tmp_path, monkeypatch):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"audio": [encoded(0, "wav")] * 100}), path, row_group_size=10)
    batches = pq.ParquetFile.iter_batches

    def cut_first(*arguments, **options):
        cut(path)
        return batches(*arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", cut_first)
    with pytest.raises(CorpusError, match=r"rows\.parquet"):
        fastio.Corpus(path)


@pytest.mark.filterwarnings("ignore:a cache entry is damaged")
@pytest.mark.parametrize("fault", [cut, os.remove])
@pytest.mark.parametrize("kind", ["precomputed", "fn"])
def test_a_cache_that_has_no_source(tmp_path, kind, fault):
    corpus, folder = write_corpus(tmp_path, "wav")[0], tmp_path / "cache"
    if kind == "fn":
        dataset = fastio.cached(list(NOISE), folder, key="a", fn=lambda batch: -batch)
    else:
        fastio.precompute(corpus, folder, progress=False)
        dataset = fastio.SpeechDataset(folder)
    fault(next(folder.glob("*/*.shard")))
    with pytest.raises(CacheError, match=r"\.shard"):
        list(fastio.Loader(dataset, num_workers=1, threads=True))


@pytest.mark.filterwarnings("ignore::fastio.errors.FastioWarning")
@pytest.mark.parametrize("steps", [0, 2, 6])
def test_a_cache_folder_that_is_removed_in_training(tmp_path, steps):
    corpus, folder = write_corpus(tmp_path, "wav")[0], tmp_path / "cache"
    expected, loader = list(loader_of(corpus, "wav")), loader_of(corpus, "wav", cache=folder)
    batches = iter(loader)
    delivered = [next(batches) for _ in range(steps)]
    shutil.rmtree(folder)
    assert_same_batches([*delivered, *batches, *loader], expected * 2)
    loader.close()

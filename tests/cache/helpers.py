import json
import struct

import fastio
from fastio import _core


def epoch(dataset, batch_size=5, **options):
    """The batches, and the cache's hits and misses."""
    loader = fastio.Loader(dataset, batch_size=batch_size, num_workers=0, **options)
    batches = list(loader)
    stats = loader.stats()
    loader.close()
    return batches, (stats["cache_hits"], stats["cache_misses"])


def kinds_in(folder):
    return sorted(path.name.partition("-")[0] for path in folder.iterdir() if path.is_dir())


def shard_bytes(folder):
    return sum(path.stat().st_size - 8 for path in folder.glob("*/*.shard"))


def flip(path, position, mask=0x10):
    data = bytearray(path.read_bytes())
    data[position] ^= mask
    path.write_bytes(data)


def precompute(records, folder, **options):
    return fastio.precompute(fastio.Corpus.from_records(records), folder, **options)


def manifest_of(records, folder):
    rows = [{"audio_filepath": record["path"], "text": record["text"]} for record in records]
    (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "manifest.jsonl"


def entries_of(folder, skip_damaged=False):
    """(store, name, stamp, length, encoding, payload), read as cache/FORMAT.md says."""
    entries = []
    for path in folder.glob("*/*.index"):
        index = path.read_bytes()[8:]
        records = index[: len(index) // 72 * 72]
        shard = path.with_suffix(".shard")
        payloads = shard.read_bytes() if shard.exists() else b""
        seed = _core.crc32c(path.parent.name.encode())
        for number, fields in enumerate(struct.iter_unpack("<16s4Qq4I", records)):
            name, stamp, _, start, size, length, encoding, _, of_payload, of_record = fields
            payload = payloads[start : start + size]
            checksums = _core.crc32c(records[72 * number :][:68], seed), _core.crc32c(payload)
            if checksums == (of_record, of_payload):
                entries.append((path.parent.name, name, stamp, length, encoding, payload))
            else:
                assert skip_damaged, f"record {number} of {path}"
    return sorted(entries)


def contents_of(folder):
    return entries_of(folder), (folder / "fastio-corpus.npz").read_bytes()

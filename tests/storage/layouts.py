"""The same clips as shards, each written by the library whose layout it is."""

import io
import json
import tarfile

import numpy as np
import soundfile

RATE = 16000
CLIPS, PER_SHARD = 12, 4


def samples(number):
    values = np.random.default_rng(number).integers(-9000, 9000, 3200 + 160 * number)
    return (values / 32768).astype(np.float32)


def encoded(number, kind="FLAC"):
    soundfile.write(file := io.BytesIO(), samples(number), RATE, "PCM_16", format=kind)
    return file.getvalue()


def decoded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def emilia(folder, suffix="tar"):
    """Gives the pattern of the shards, and each row as the library reads it: id, text, samples."""
    import webdataset

    with webdataset.ShardWriter(f"{folder}/EN-B%06d.{suffix}", PER_SHARD, verbose=0) as writer:
        for n in range(CLIPS):
            details = {"text": f"Clip {n}.", "speaker": f"S{n // 3}", "dnsmos": 3.5}
            writer.write({"__key__": f"EN_W{n:06}", "flac": encoded(n), "json": details})
    pattern = f"EN-B{{000000..000002}}.{suffix}"
    rows = webdataset.WebDataset(f"{folder}/{pattern}", shardshuffle=False)
    return pattern, [
        (r["__key__"], json.loads(r["json"])["text"], decoded(r["flac"])) for r in rows
    ]


def gzipped(folder):
    return emilia(folder, "tar.gz")


def wenet(folder):
    names = [f"shards_{number:09}.tar" for number in range(CLIPS // PER_SHARD)]
    for number, name in enumerate(names):
        with tarfile.open(folder / name, "w") as tar:
            for n in range(number * PER_SHARD, (number + 1) * PER_SHARD):
                add(tar, f"utt.{n}.txt", f"Clip {n}.".encode())
                add(tar, f"utt.{n}.wav", encoded(n, "WAV"))
    (folder / "data.list").write_text("\n".join(names) + "\n")
    return "data.list", [(f"utt.{n}", f"Clip {n}.", samples(n)) for n in range(CLIPS)]


def shar(folder):
    import lhotse
    from lhotse.shar import SharWriter

    fields = {"recording": "flac", "mood": "jsonl"}
    with SharWriter(folder, fields, PER_SHARD) as writer:
        for n in range(CLIPS):
            cut = lhotse.Recording.from_bytes(encoded(n), f"r{n}").to_cut()
            cut = cut.truncate(offset=0.05, duration=0.1 + n / 100).with_id(f"cut{n}")
            text = f"Clip {n}."
            cut.supervisions = [lhotse.SupervisionSegment("s", f"r{n}", 0, cut.duration, text=text)]
            cut.mood = "calm"
            writer.write(cut)
    cuts = lhotse.CutSet.from_shar(in_dir=folder)
    rows = [(cut.id, cut.supervisions[0].text, cut.load_audio()[0]) for cut in cuts]
    return "cuts.{000000..000002}.jsonl.gz", rows


def parquet(folder):
    import datasets

    cells = [{"bytes": encoded(n), "path": f"c{n}.flac"} for n in range(CLIPS)]
    table = datasets.Dataset.from_dict(
        {"audio": cells, "text": [f"Clip {n}." for n in range(CLIPS)]}
    )
    table = table.cast_column("audio", datasets.Audio(decode=False))
    paths = [f"{folder}/train-{number:05}-of-00003.parquet" for number in range(3)]
    for number, path in enumerate(paths):
        table.shard(3, number).to_parquet(path, batch_size=3)
    rows = datasets.IterableDataset.from_parquet(paths)
    return "train-{00000..00002}-of-00003.parquet", [
        (row["audio"]["path"][:-5], row["text"], decoded(row["audio"]["bytes"])) for row in rows
    ]


def nemo(folder):
    """As NeMo's convert_to_tarred_audio_dataset.py lays it out. Every clip has two segments."""
    (folder / "sharded_manifests").mkdir()
    lines, rows = [], []
    for number in range(CLIPS // PER_SHARD):
        own = []
        with tarfile.open(folder / f"audio_{number}.tar", "w") as tar:
            for n in range(number * PER_SHARD, (number + 1) * PER_SHARD):
                add(tar, f"_data_{n}.wav", encoded(n, "WAV"))
                for part, name in enumerate([f"_data_{n}", f"_data_{n}-sub1"]):
                    span = {"offset": part / 10, "duration": 0.1, "shard_id": number}
                    own.append(json.dumps({"audio_filepath": f"{name}.wav", "text": name, **span}))
                    id_ = name + "@0.100" * part
                    rows.append((id_, name, samples(n)[1600 * part :][:1600]))
        (folder / f"sharded_manifests/manifest_{number}.json").write_text("\n".join(own))
        lines += own
    (folder / "tarred_audio_manifest.json").write_text("\n".join(lines))
    return "tarred_audio_manifest.json", rows


def nemo_sharded(folder):
    return "sharded_manifests/manifest__OP_0..2_CL_.json", nemo(folder)[1]


def add(tar, name, data):
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    tar.addfile(entry, io.BytesIO(data))

"""Manifests whose rows have no clip or several."""

import io
import json

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastio import Corpus, SpeechDataset
from fastio.corpus.store import opening
from fastio.errors import AudioError, CorpusError, FastioWarning, SettingError
from tests.corpus.helpers import RATE, encoded, samples, write, write_clip, write_lines, write_tar

LISTS = [[2, 0], [], [1], [3, 3, 0]]
"""Each row's clips, by their seeds."""
ANSWERS = ["One", "Two", "Three", "Four"]


def seconds(seed):
    return 0.25 + seed / 8


def wav(seed):
    return encoded(seconds(seed), seed)


def name(seed):
    return f"wavs/c{seed}.wav"


@pytest.fixture(autouse=True)
def clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(4):
        write_clip(tmp_path / name(seed), seconds(seed), seed)


def assert_holds(corpus, lists=LISTS):
    assert corpus.clip_counts.tolist() == list(map(len, lists))
    np.testing.assert_allclose(corpus.durations, [sum(map(seconds, row)) for row in lists])
    dataset = SpeechDataset(corpus)
    for row, seeds in enumerate(lists):
        for audio, seed in zip(dataset[row]["audio"], seeds, strict=True):
            np.testing.assert_array_equal(audio, samples(seconds(seed), seed))


def turns(content, answer):
    return [{"role": "user", "content": content}, {"role": "assistant", "content": answer}]


def parts(part):
    def row(names, answer):
        content = [*map(part, names), {"type": "text", "text": "What is said?"}]
        return {"messages": turns(content, [{"type": "text", "text": answer}])}

    return row


def sharegpt(asked, answer):
    return [{"from": "human", "value": asked}, {"from": "gpt", "value": answer}]


FORMS = {
    "llama-factory": lambda names, answer: {
        "messages": turns("<audio>" * len(names) + "What?", answer),
        "audios": names,
    },
    "sharegpt": lambda names, answer: {
        "conversations": sharegpt("<audio>" * len(names), answer),
        **({"audios": names} if names else {}),
    },
    "one-or-many": lambda names, answer: {
        "messages": turns("What?", answer),
        "audio": names[0] if len(names) == 1 else names or None,
    },
    "unusual-name": lambda names, answer: {"messages": turns("What?", answer), "heard": names},
    "ms-swift": lambda names, answer: {
        "messages": turns("".join(f"Audio: <audio>{each}</audio>\n" for each in names), answer)
    },
    "funasr": lambda names, answer: {
        "messages": turns("".join(f"<|startofspeech|>!{n}<|endofspeech|>" for n in names), answer)
    },
    "transformers": parts(lambda path: {"type": "audio", "audio": path}),
    "transformers-path": parts(lambda path: {"type": "audio", "path": path}),
    "transformers-url": parts(lambda path: {"type": "audio", "url": path}),
    "qwen2-audio": parts(lambda path: {"type": "audio", "audio_url": path}),
    "untyped": parts(lambda path: {"audio": path}),
    "vllm": parts(lambda path: {"type": "audio_url", "audio_url": {"url": path}}),
    "salm": lambda names, answer: {
        "conversations": [
            *({"from": "User", "type": "audio", "value": each} for each in names),
            {"from": "Assistant", "type": "text", "value": answer},
        ]
    },
    "kimi": lambda names, answer: {
        "conversation": [
            *({"role": "user", "message_type": "audio", "content": each} for each in names),
            {"role": "assistant", "message_type": "text", "content": answer},
        ]
    },
    "no-chat": lambda names, answer: {"audios": names, "text": answer},
    "objects": lambda names, answer: {"audio": [{"path": n} for n in names], "text": answer},
}


def rows_of(form):
    return [FORMS[form](list(map(name, s)), text) for s, text in zip(LISTS, ANSWERS, strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_row_in_json_lines_a_document_and_records(form, tmp_path):
    rows = rows_of(form)
    lines = write_lines(tmp_path / "a.jsonl", rows)
    document = write(tmp_path / "b.json", json.dumps(rows, indent=2))
    for corpus in (Corpus(lines), Corpus(document), Corpus.from_records(rows)):
        assert_holds(corpus)
        assert corpus.texts == ANSWERS
        assert corpus.ids == ["c2", "row-1", "c1", "c3"]
        for key in {"messages", "conversations", "conversation"} & set(rows[0]):
            assert corpus.extra_values(key, range(4)) == [row[key] for row in rows]


@pytest.mark.parametrize("form", ["llama-factory", "transformers", "vllm", "objects"])
def test_tables_that_name_the_files(form, tmp_path):
    rows = rows_of(form)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    as_text = [{k: v if k == "text" else json.dumps(v) for k, v in row.items()} for row in rows]
    pq.write_table(pa.Table.from_pylist(as_text), tmp_path / "b.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet").to_dict("records") if form[0] in "lo" else rows
    for corpus in (
        Corpus(tmp_path / "a.parquet"),
        Corpus(tmp_path / "b.parquet"),
        Corpus(datasets.Dataset.from_list(rows)),
        Corpus.from_records(frame),
    ):
        assert_holds(corpus)
        assert corpus.texts == ANSWERS


def test_a_folder_with_a_chat_manifest_and_audio_elsewhere(tmp_path):
    write(tmp_path / "data.json", json.dumps(rows_of("llama-factory")))
    assert_holds(Corpus(tmp_path))
    moved = [{"audios": [f"/old/{name(seed)}" for seed in row]} for row in LISTS]
    manifest = write_lines(tmp_path / "lists/a.jsonl", moved)
    assert_holds(Corpus(manifest, audio_root=tmp_path))
    with pytest.warns(FastioWarning, match="audio_root"):
        Corpus(manifest)


def embedded_rows(where):
    def clip(seed):
        return {"bytes": wav(seed), "path": f"c{seed}.wav" if seed else None}

    form = FORMS["llama-factory" if where == "audios" else "transformers"]
    return [form(list(map(clip, s)), answer) for s, answer in zip(LISTS, ANSWERS, strict=True)]


@pytest.mark.parametrize("where", ["audios", "messages"])
def test_embedded_clips(where, tmp_path):
    rows = [row | {"images": [{"bytes": b"PNG", "path": None}]} for row in embedded_rows(where)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=3)
    dataset = datasets.Dataset.from_list(rows)
    dataset.save_to_disk(tmp_path / "saved")
    for source in (tmp_path / "a.parquet", dataset, *(tmp_path / "saved").glob("*.arrow")):
        assert_holds(corpus := Corpus(source))
        assert corpus.texts == ANSWERS
        assert "RIFF" not in str(corpus.extra_values(where, range(4)))
    assert_holds(Corpus(dataset.select([3, 1, 0])), [LISTS[3], [], LISTS[0]])
    assert_holds(Corpus(tmp_path / "a.parquet", columns={"path": where}))


def test_a_list_of_the_audio_feature_with_its_rate_and_with_files(tmp_path):
    cells = [[{"path": str(tmp_path / name(seed)), "bytes": None} for seed in row] for row in LISTS]
    cells[3][1]["bytes"] = wav(3)
    features = datasets.Features({"audios": [datasets.Audio(sampling_rate=RATE)]})
    table = pa.table({"audios": cells}).cast(features.arrow_schema)
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", datasets.Dataset(table), datasets.Dataset(table[:3])):
        corpus = Corpus(source)
        assert corpus.sample_rate == RATE
        assert_holds(corpus, LISTS[: len(corpus)])


def test_a_missing_clip_in_a_list_is_a_bad_row_but_an_empty_cell_beside_messages_is_none(tmp_path):
    rows = [{"audios": [{"bytes": wav(0)}, None]}, {"audios": [{"bytes": wav(1)}]}]
    chats = [
        {"messages": turns("What?", "So"), "audio": {"bytes": wav(seeds[0])} if seeds else None}
        for seeds in ([], [1], [2])
    ]
    for number, table in enumerate(map(pa.Table.from_pylist, (rows, chats))):
        pq.write_table(table, tmp_path / f"{number}.parquet")
    for source in (tmp_path / "0.parquet", datasets.Dataset.from_list(rows)):
        dataset = SpeechDataset(source, sample_rate=RATE)
        with pytest.raises(AudioError):
            dataset[0]
        np.testing.assert_array_equal(dataset[1]["audio"][0], samples(seconds(1), 1))
    for source in (tmp_path / "1.parquet", datasets.Dataset.from_list(chats)):
        assert_holds(Corpus(source), [[], [1], [2]])


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("naming", ["endings", "names", "messages", "places"])
def test_tar_shards(naming, mode, tmp_path):
    members = {}
    for row, (seeds, answer) in enumerate(zip(LISTS, ANSWERS, strict=True)):
        endings = [f"{9 + place}.wav" for place in range(len(seeds))]
        names = [f"s{row}.{ending}" for ending in endings]
        members |= {f"d/{n}": wav(seed) for n, seed in reversed([*zip(names, seeds, strict=True)])}
        record = {
            "endings": FORMS["llama-factory"](endings, answer),
            "names": FORMS["no-chat"]([f"d/{each}" for each in names], answer),
            "messages": FORMS["transformers"](names, answer),
            "places": {"messages": turns("<audio>" * len(seeds), answer)},
        }[naming]
        members[f"d/s{row}.json"] = json.dumps(record)
    assert_holds(corpus := Corpus(write_tar(tmp_path / "a.tar", members, mode)))
    assert (corpus.ids, corpus.texts) == ([f"d/s{row}" for row in range(4)], ANSWERS)


def test_a_tar_shard_must_hold_what_its_samples_name(tmp_path):
    members = {"a.0.wav": wav(0), "a.1.wav": wav(1), "a.json": '{"audios": ["0.wav", "2.wav"]}'}
    with pytest.raises(CorpusError, match=r"sample 'a'.*'2\.wav', which is not in the shard"):
        Corpus(write_tar(tmp_path / "a.tar", members))
    with pytest.warns(FastioWarning, match=r"a\.1\.wav"):
        Corpus(write_tar(tmp_path / "b.tar", members | {"a.json": '{"audios": ["0.wav"]}'}))


def test_rows_of_one_path_stay_ordinary(tmp_path):
    for more in (
        {"messages": turns("<audio>", "So")},
        {"messages": turns([{"type": "audio", "audio": name(0)}], "So")},
        {"audios": [name(1), name(2)], "text": "So"},
    ):
        corpus = Corpus.from_records([{"audio": name(0), **more}])
        assert corpus.clips is corpus and corpus.texts == ["So"]
    members = {"a.wav": wav(0), "a.json": json.dumps({"messages": turns("<audio>", "So")})}
    assert (corpus := Corpus(write_tar(tmp_path / "a.tar", members))).clips is corpus
    with pytest.raises(CorpusError, match="names no audio"):
        Corpus.from_records([{"audio": name(0)}, {"audio": None}])


def test_ordinary_rows_among_lists_have_one_clip(tmp_path):
    lists = write_lines(tmp_path / "a.jsonl", rows_of("no-chat"))
    plain = write(tmp_path / "b.txt", f"{name(1)}|Five\n{name(2)}|Six\n")
    assert_holds(Corpus([plain, lists, plain]), [[1], [2], *LISTS, [1], [2]])
    assert_holds(Corpus(plain) + Corpus(lists) + Corpus(plain), [[1], [2], *LISTS, [1], [2]])
    joined = Corpus(plain).joined(10, keep_order=True) + Corpus(lists)
    assert len(SpeechDataset(joined)[0]["audio"][0]) == (seconds(1) + seconds(2)) * RATE


@pytest.mark.parametrize(
    "row",
    [
        {"audios": [name(3), name(2)], "offset": [0.125, 0.25], "duration": [0.25, 0.125]},
        {"audios": [name(3), name(2)], "offsets": [0.125, 0.25], "durations": [0.25, 0.125]},
        {"audios": [name(3), name(2)], "start_ms": [125, 250], "end_ms": [375, 375]},
        {
            "audios": [
                {"path": name(n), "start": t, "end": 0.375} for n, t in ((3, 0.125), (2, 0.25))
            ]
        },
        {
            "conversations": [
                {
                    "from": "User",
                    "type": "audio",
                    "value": name(n),
                    "offset": t,
                    "duration": 0.375 - t,
                }
                for n, t in ((3, 0.125), (2, 0.25))
            ]
        },
    ],
)
def test_each_clip_may_be_a_span(row):
    first, second = SpeechDataset(Corpus.from_records([row]))[0]["audio"]
    np.testing.assert_array_equal(first, samples(seconds(3), 3)[1000:3000])
    np.testing.assert_array_equal(second, samples(seconds(2), 2)[2000:3000])


def test_channels_and_a_total_duration(tmp_path):
    write_clip(tmp_path / "two.wav", 0.5, channels=2)
    rows = [
        {"audios": ["two.wav"] * 2, "channel": channel, "duration": 1}
        for channel in ([1, 0], 1, None)
    ]
    dataset = SpeechDataset(Corpus.from_records(rows, channel=0))
    for row, channels in enumerate([[1, 0], [1, 1], [0, 0]]):
        np.testing.assert_array_equal(dataset[row]["audio"], samples(0.5, 0, 2).T[channels])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"audios": [name(0), name(1)], "offset": 0.1}, "has 2 clips; give a list"),
        ({"audios": [name(0), name(1)], "offset": [0.1]}, "has 2 clips; give a list"),
        ({"audios": [name(0), None]}, "must be the path"),
        ({"audios": [name(0), ""]}, "must be the path"),
        ({"audio": [0.1, 0.2]}, "must be the path"),
        ({"audios": [{"array": [0.1], "path": name(0)}]}, "must be the path"),
        ({"audios": "['a.wav']"}, "must be JSON"),
        ({"audio_filepath": [name(0), name(1)]}, "channels of one clip"),
        (parts(lambda data: {"input_audio": {"data": data}})(["UklG"], ""), "must be the path"),
        (FORMS["transformers"]([name(0)], "") | {"audios": [name(1)]}, "name different audio"),
        (FORMS["transformers"]([name(0), name(1)], "") | {"audio": name(0)}, "different audio"),
    ],
)
def test_what_is_unclear_is_refused(row, problem):
    with pytest.raises(CorpusError, match=f"record 0: .*{problem}"):
        Corpus.from_records([row])


def test_the_column_can_be_chosen():
    row = FORMS["transformers"]([name(0)], "") | {"audios": [name(1)], "audio_filepath": [name(2)]}
    for seed, column in enumerate(["messages", "audios", "audio_filepath"]):
        assert_holds(Corpus.from_records([row], columns={"path": column}), [[seed]])


def test_rows_without_any_audio(tmp_path):
    codes = np.arange(6).reshape(2, 3)
    np.save(tmp_path / "a.npy", codes)
    np.save(file := io.BytesIO(), codes)
    row = {"text": "One", "duration": 1.5}
    shard = write_tar(
        tmp_path / "a.tar", {"a.json": json.dumps(row), "a.codes.npy": file.getvalue()}
    )
    for corpus in (
        Corpus.from_records([row | {"codes": codes}]),
        Corpus(write_lines(tmp_path / "a.jsonl", [row | {"codes": codes.tolist()}])),
        Corpus(write_lines(tmp_path / "b.jsonl", [row | {"codes": "a.npy"}])),
        Corpus(datasets.Dataset.from_list([row | {"codes": codes.tolist()}])),
        Corpus.from_records([row | {"codes": codes, "path": "gone.wav"}], columns={"path": None}),
        Corpus(shard),
    ):
        assert (len(corpus.clips), corpus.durations.tolist()) == (0, [1.5])
        item = SpeechDataset(corpus, extra="codes")[0]
        assert (item["codes"].tolist(), item["text"]) == (codes.tolist(), "One")
        with pytest.raises(SettingError, match="no row of the corpus has a clip"):
            SpeechDataset(corpus, features="whisper")
    with pytest.raises(CorpusError, match=r"\{'path': None\}"):
        Corpus.from_records([{"name": "a", "text": "One"}])
    assert Corpus.from_records([{"text": "One"}], columns={"path": None}).texts == ["One"]


def test_selecting_splitting_and_fingerprints():
    rows = [row | {"split": "train"} for row in rows_of("llama-factory")]
    assert_holds(corpus := Corpus.from_records([*rows, rows[0] | {"split": "test"}], split="train"))
    assert_holds(corpus.select([3, 1, 3]), [LISTS[3], [], LISTS[3]])
    assert_holds(corpus.filter(lambda row: row.duration < 1), LISTS[:3])
    assert sorted(n for part in corpus.split(1) for n in part.clip_counts) == [0, 1, 2, 3]
    rows[0]["audios"][1] = name(1)
    assert Corpus.from_records(rows).fingerprint() != corpus.fingerprint()
    for change in (corpus.joined, corpus.windows):
        with pytest.raises(SettingError, match=r"corpus\.clips"):
            change(30)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_the_index_keeps_the_lists(is_mapped, tmp_path, monkeypatch):
    manifest = write_lines(tmp_path / "a.jsonl", rows_of("transformers"))
    expected = Corpus.from_records(rows_of("transformers")).fingerprint()
    monkeypatch.setattr(opening, "MIN_SECONDS", 0)
    if is_mapped:
        monkeypatch.setattr(opening, "MIN_ROWS", 1)
        monkeypatch.setattr("fastio.corpus.store.columns.MAX_COPIED_ROWS", 1)
    Corpus(manifest)
    monkeypatch.setattr("fastio.corpus.reading.build_table", None)
    assert_holds(corpus := Corpus(manifest))
    assert_holds(corpus.select([3, 1, 0]), [LISTS[3], [], LISTS[0]])
    assert corpus.fingerprint() == expected


def test_a_file_of_one_conversation(tmp_path):
    [row, *_] = rows_of("transformers")
    assert_holds(Corpus(write_lines(tmp_path / "a.jsonl", [row])), LISTS[:1])
    assert_holds(Corpus(write(tmp_path / "a.json", json.dumps(row, indent=1))), LISTS[:1])
    wrapped = json.dumps({"conversations": rows_of("transformers")})
    assert_holds(Corpus(write(tmp_path / "b.json", wrapped)))


def test_a_row_without_clips_has_no_path():
    assert Corpus.from_records(rows_of("sharegpt"))[1].path == ""


def test_a_long_stretch_of_rows_may_lack_the_column(tmp_path, monkeypatch):
    monkeypatch.setattr("fastio.corpus.parse.chunks.CHUNK_ROWS", 2)
    texts, heard = [{"instruction": "Add.", "output": "Two"}] * 4, [{"audios": [name(1)]}]
    assert_holds(Corpus.from_records(texts + heard + texts), [[]] * 4 + [[1]] + [[]] * 4)
    files = [write_lines(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate([heard, texts])]
    with pytest.raises(CorpusError, match=r"1\.jsonl, line 1: no column names the audio"):
        Corpus(files)

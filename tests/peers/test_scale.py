import numpy as np
import psutil
import soundfile

import fastio


def test_a_million_rows_keep_memory_flat_and_use_no_shared_memory(tmp_path):
    soundfile.write(tmp_path / "clip.wav", np.zeros(160), 16000)
    row = '{"audio_filepath": "clip.wav", "duration": 0.01, "text": "a", "id": "%d"}\n'
    (tmp_path / "rows.json").write_text("".join(row % n for n in range(1_000_000)))
    dataset = fastio.SpeechDataset(tmp_path / "rows.json")
    loader, process = fastio.Loader(dataset, max_batch_seconds=10, shuffle=True), psutil.Process()
    megabytes = []
    for _ in range(3):
        assert not any(batch["audio"].is_shared() for batch in loader)
        megabytes.append(process.memory_info().rss / 1e6)
    print(megabytes)
    assert loader.stats()["rows"] == 3_000_000
    assert megabytes[2] - megabytes[0] < 100  # A plan takes 8 MB, and an epoch's audio 640 MB.

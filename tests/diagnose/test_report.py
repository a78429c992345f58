import json
import time
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fastio import FastioError, Loader, monitor
from fastio.cli import app
from fastio.diagnose.page.charts import escape
from tests.diagnose.loops import steps, write_log

MARKUP = "<img src=x onerror=alert(1)>&amp;[red]\x1b[2J"


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def charts(self):
        return [value for name, value in self.attributes if name == "aria-label"]


def test_a_full_page_stands_alone_and_keeps_text_as_text(tmp_path):
    fields = {"size": 6, "padded_size": 8, "gpu_peak_bytes": 1 << 30, "gpu_utilization": 0.5}
    epoch = steps(9, 0.2, stage_seconds={MARKUP: 0.3}, first_id=f"{MARKUP}\udcff", **fields)
    for rank, suffix in enumerate(["", ".rank1"]):
        write_log(tmp_path / f"{MARKUP}{suffix}.jsonl", [epoch] * 2, rank=rank, world_size=2)
    outcome = report(tmp_path / f"{MARKUP}.jsonl")
    assert "[red]" in outcome.stdout
    assert "\x1b" not in outcome.output
    page = Page(tmp_path / f"{MARKUP}.html")
    assert not {"img", "script", "link", "a"} & set(page.tags)
    shown = MARKUP.replace("\x1b", r"\x1b")
    assert {shown, f"{shown}.jsonl", f"{shown}\\udcff"} <= set(page.texts)
    assert page.charts == [
        "Time per step",
        "Epochs",
        "Ranks, per step",
        "Loader time per batch",
        "Padding",
        "Peak GPU memory against batch shape",
        "Memory",
        "GPU utilisation",
    ]


@pytest.mark.parametrize("epochs", [[], [steps(1)], [steps(9, 0, 0)], [steps(3, rows=0)] * 3])
def test_logs_with_next_to_nothing(tmp_path, epochs):
    assert report(write_log(tmp_path / "run.jsonl", epochs)).exit_code == 0
    assert not any("nan" in value for _, value in Page(tmp_path / "run.html").attributes)


def test_a_long_run_makes_a_small_page(tmp_path):
    epoch = steps(50, size=6, padded_size=8, resident_bytes=1 << 30)
    report(write_log(tmp_path / "run.jsonl", [epoch] * 400))
    assert (tmp_path / "run.html").stat().st_size < 150_000


def test_json_and_the_choice_of_run(tmp_path):
    log = write_log(tmp_path / "run.jsonl", [steps(9, 0.1, busy=1)], run="first")
    write_log(log, [steps(9)], run="second")

    def kind(*flags):
        return json.loads(report(log, "--json", "--no-html", *flags).stdout)["findings"][0]["kind"]

    assert (kind(), kind("--run", 2)) == ("decoding", "not_the_loader")  # The longest, by default.
    assert not (tmp_path / "run.html").exists()
    with pytest.raises(FastioError, match="no run 3"):
        kind("--run", 3)


def test_only_a_report_is_overwritten(tmp_path):
    log = write_log(tmp_path / "run.jsonl", [steps(9)])
    assert report(log).exit_code == report(log).exit_code == 0
    with pytest.raises(FastioError, match="not a fastio report"):
        report(log, "--html", log)


def test_few_large_bucketed_batches_are_told_to_shrink_and_evaluation_is_passed_over(tmp_path):
    lengths, log = (
        np.random.default_rng(0).lognormal(3, 0.7, 446).astype(int),
        tmp_path / "run.jsonl",
    )
    items = [{"x": torch.zeros(length), "x_lens": length} for length in lengths]
    training = Loader(items, 128, shuffle=True, lengths=lengths)
    for _ in range(3):
        for _ in monitor(training, log=log):
            time.sleep(0.02)
        list(monitor(Loader(items[:2], 2, lengths=lengths[:2]), log=log))
    verdict = json.loads(report(log, "--json", "--no-html").stdout)
    assert verdict["totals"]["rows"] == 3 * 446
    [advice] = [each["advice"] for each in verdict["findings"] if each["kind"] == "padding"]
    assert "smaller batch_size or a budget" in advice
    assert "similar lengths" not in advice


def test_controls_and_reordering_marks_are_written_out():
    assert escape("<b>\x1b[2J\u202eab\udcff") == r"&lt;b&gt;\x1b[2J\u202eab\udcff"

import pytest

from tests.corpus import timed_helpers as timed
from tests.corpus.timed_helpers import CUES, folder_of
from tests.diagnose.test_inspect import inspected, kinds, run


@pytest.fixture
def talks(tmp_path):
    cues = [*CUES[:2], (6, 8, "Over \x1b[2J it"), (34, 38, "Cut off here"), (50, 51, "Late")]
    files = {"a.wav": None, "a.srt": timed.srt(cues), "b.wav": None, "b.vtt": timed.vtt(CUES[:2])}
    return folder_of(tmp_path, files | {"b.rttm": timed.rttm("b", [(0, 4, "x1"), (4, 9, "x2")])})


@pytest.mark.filterwarnings("default")
def test_tracks_overlaps_and_cues_past_the_end(talks):
    result = inspected(talks)
    cues, speakers = result["tracks"]["cues"], result["tracks"]["speakers"]
    assert (cues["recordings"], cues["intervals"], cues["labels"]) == (2, 7, 5)
    assert (cues["overlaps"]["count"], cues["past_the_end"]["count"]) == (1, 2)
    late = {"recording": "a", "start": 50, "end": 51, "label": "Late"}
    assert cues["past_the_end"]["examples"][1] == late
    assert (speakers["hours"] * 3600, speakers["overlaps"]["count"]) == (pytest.approx(9), 0)
    assert kinds(result) == [("a@34.000", "text_past_the_end")]
    output = run(talks).stdout
    assert "cues, overlaps: first in a at 6.00 to 8.00 s" in output
    assert "\x1b" not in output


def test_the_flags(talks, tmp_path_factory):
    assert inspected(talks, "--no-timed")["tracks"] == {}
    other = folder_of(tmp_path_factory.mktemp("timed"), {"a.ctm": timed.ctm("a")})
    assert list(inspected(talks, "--timed", other)["tracks"]) == ["words"]


def test_a_whole_clip_whose_words_go_on(tmp_path):
    folder_of(tmp_path, {"a.wav": None, "a.ctm": timed.ctm("a")}, 10)
    assert kinds(inspected(tmp_path)) == [("a", "text_past_the_end")]

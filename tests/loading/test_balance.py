from collections import Counter

import pytest
from torch.utils.data import ConcatDataset, Subset

import fastio
from fastio.errors import SettingError
from tests.loading.helpers import dataset_of

pytestmark = pytest.mark.filterwarnings("ignore:.*the audio is not at")  # Planning opens no file.

# The rare group's clips are the long ones.
RECORDS = [
    {
        "path": f"/a/{n}.wav",
        "text": "",
        "duration": 1 + n % 5 + 8 * (n >= 900),
        "speaker": "ann" if n < 900 else "bob",
        "language": "en" if n < 900 else "hi",
        "origin": "books" if n < 900 else "calls",
    }
    for n in range(1000)
]


def rare_share(dataset, balance, *, first_rare=900, **options):
    options = options or {"max_batch_seconds": 60}
    loader = fastio.Loader(dataset, shuffle=True, balance=balance, **options)
    counts = Counter(row >= first_rare for rows in loader.batch_sampler for row in rows)
    assert counts.total() == len(dataset)
    return counts[True] / len(dataset)


@pytest.mark.parametrize(
    ("balance", "share"),
    [
        ("speaker", 0.5),
        ("origin", 0.5),
        ({"language": {"en": 1, "hi": 4}}, 0.8),
        ({"language": {"en": 1, "hi": 0}}, 0.0),
        ({"language": 0.5}, 0.25),
        ({"language": 1}, 0.1),
    ],
)
def test_groups_get_their_shares(balance, share):
    assert rare_share(dataset_of(RECORDS), balance) == pytest.approx(share, abs=0.005)


def test_sources_are_the_members_of_a_concatenation():
    speech = Subset(
        ConcatDataset(map(dataset_of, [RECORDS[:900], RECORDS[900:]])), range(500, 1000)
    )
    assert rare_share(speech, "source", first_rare=400) == pytest.approx(0.5, abs=0.005)
    assert rare_share(speech, "speaker", first_rare=400) == pytest.approx(0.5, abs=0.005)
    foreign = ConcatDataset([range(900), range(100)])
    share = rare_share(foreign, {"source": [3, 1]}, lengths=range(1000), batch_size=8)
    assert share == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"balance": "source"}, "needs a ConcatDataset"),
        ({"balance": "accent"}, "accent"),
        ({"balance": {"language": {"en": 1}}}, "no share to the language 'hi'"),
        ({"balance": {"language": {"en": 1, "hi": 1, "fr": 1}}}, "'fr', which has no row"),
        ({"balance": {"language": {"en": 1, "hi": -1}}}, "not negative"),
        ({"balance": {"language": 2}}, "0 to 1"),
        ({"balance": {"language": 0, "speaker": 0}}, "one column"),
        ({"balance": "speaker", "shuffle": False}, "shuffle=True"),
        ({"balance": "speaker", "weights": [1] * 1000}, "pass one"),
    ],
)
def test_a_balance_that_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(SettingError, match=message):
        fastio.Loader(dataset_of(RECORDS), **{"shuffle": True, **options})

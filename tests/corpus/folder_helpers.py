import os


def summary(corpus):
    assert all(os.path.isfile(row.path) for row in corpus)
    return [(row.id, row.text, row.speaker) for row in corpus]

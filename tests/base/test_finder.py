import random

from gateway.base.finder import Finder


def test_it_agrees_with_a_plain_search_as_documents_grow_and_change():
    rng, needles = random.Random(1), [b"cwd: ", b"<workspace>"]
    for _ in range(40):
        finder, data = Finder(needles), b"." * 40_000
        for _ in range(12):
            # Near the end of what the finder keeps, so that needles lie across it and are cut by it.
            keep = len(data) - rng.choice([0, 16_000 + rng.randrange(-12, 12), 30_000])
            data = data[: max(0, keep)] + rng.choice([*needles, b"", b""]) + b"." * rng.choice([15_995, 16_003, 20_000])
            assert finder.find(data) == [data.find(needle) for needle in needles]

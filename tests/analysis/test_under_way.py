import random

from gateway.analysis.under_way import TimeSpan, UnderWay


def test_it_agrees_with_looking_at_every_span():
    rng = random.Random(0)
    starts = [rng.randrange(200) for _ in range(80)]
    spans = [TimeSpan(start, start + rng.choice([0, 1, 3, 60]), number) for number, start in enumerate(starts)]
    under_way = UnderWay(spans)
    for moment in range(-1, 270):
        assert sorted(under_way.at(moment)) == [item for began, ended, item in spans if began <= moment <= ended]

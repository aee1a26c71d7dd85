import pytest

from gateway.base import units


@pytest.mark.parametrize("tiny", [-1e-17, -4e-5, -0.0, 0, 4e-5])
def test_what_reads_as_zero_has_no_sign(tiny):
    forms = (units.money, units.tokens, units.short, units.percent, units.points)
    shown = [units.signed(form(tiny)) for form in forms] + [units.money(tiny, "EUR"), units.points(tiny, 1)]
    assert [figure for figure in shown if figure[0] in "+-"] == []


def test_a_change_keeps_its_sign():
    assert [units.signed(units.money(amount)) for amount in (-0.0001, 2)] == ["-$0.0001", "+$2.00"]
    assert [units.points(share) for share in (-0.25, 0.01)] == ["-25", "+1"]

import unittest

from tabs import ledger, money


class Tabs(unittest.TestCase):
    def test_an_amount_is_shown_as_it_was_written(self):
        self.assertEqual(money.show(money.parse("12.05")), "12.05")

    def test_a_trip_is_settled(self):
        owed = ledger.balances(ledger.read("trip.csv"))
        self.assertEqual(owed, {"ana": 6000, "ben": -1500, "cai": -4500})
        self.assertEqual(ledger.settle(owed), [("cai", "ana", 4500), ("ben", "ana", 1500)])

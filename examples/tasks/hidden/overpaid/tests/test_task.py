import unittest

from tabs import ledger


class Task(unittest.TestCase):
    def test_overpaid(self):
        payments = ledger.settle({"ana": 300, "ben": 200, "cai": -500})
        self.assertCountEqual(payments, [("cai", "ana", 300), ("cai", "ben", 200)])

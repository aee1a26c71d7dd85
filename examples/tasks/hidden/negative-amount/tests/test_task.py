import unittest

from tabs import money


class Task(unittest.TestCase):
    def test_negative_amount(self):
        self.assertEqual([money.show(cents) for cents in (-150, -5, 150)], ["-1.50", "-0.05", "1.50"])

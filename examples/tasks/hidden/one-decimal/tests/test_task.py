import unittest

from tabs import money


class Task(unittest.TestCase):
    def test_one_decimal(self):
        self.assertEqual([money.parse(text) for text in ("12.5", "12.05", "12")], [1250, 1205, 1200])

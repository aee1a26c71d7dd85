import unittest

from tabs import money


class Task(unittest.TestCase):
    def test_thousands(self):
        self.assertEqual(money.parse("1,200.00"), 120000)
        self.assertEqual(money.show(123456789), "1,234,567.89")

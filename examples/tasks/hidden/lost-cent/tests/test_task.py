import unittest

from tabs import money


class Task(unittest.TestCase):
    def test_lost_cent(self):
        self.assertEqual(money.split(100, 3), [34, 33, 33])
        self.assertEqual(money.split(101, 3), [34, 34, 33])

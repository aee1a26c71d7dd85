import unittest

from tabs import ledger


class Task(unittest.TestCase):
    def test_spreadsheet(self):
        with open("saved.csv", "w", encoding="utf-8-sig") as file:
            file.write("payer,amount,people\nana,2,ana ben\n")
        self.assertEqual(ledger.read("saved.csv"), [("ana", 200, ["ana", "ben"])])

"""Who has paid what, and how to settle up."""

import csv
from collections import Counter

from tabs import money


def read(path):
    """Each expense as its payer, its cents and the people who share it."""
    with open(path, encoding="utf-8", newline="") as file:
        return [(row["payer"], money.parse(row["amount"]), row["people"].split()) for row in csv.DictReader(file)]


def balances(expenses):
    """What each person is owed. A debt is negative."""
    owed = Counter()
    for payer, cents, people in expenses:
        owed[payer] += cents
        for person, share in zip(people, money.split(cents, len(people)), strict=True):
            owed[person] -= share
    return dict(owed)


def settle(owed):
    """Payments, as debtor, creditor and cents, that leave everyone even."""
    left = dict(owed)
    payments = []
    while left and min(left.values()) < 0 < max(left.values()):
        debtor = min(left, key=left.get)
        creditor = max(left, key=left.get)
        cents = -left[debtor]
        left[debtor] += cents
        left[creditor] -= cents
        payments.append((debtor, creditor, cents))
    return payments

import sys

from tabs import ledger, money

for debtor, creditor, cents in ledger.settle(ledger.balances(ledger.read(sys.argv[1]))):
    print(f"{debtor} pays {creditor} {money.show(cents)}")

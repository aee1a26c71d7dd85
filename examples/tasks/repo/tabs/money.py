"""Amounts are whole cents."""


def parse(text):
    whole, _, cents = text.strip().partition(".")
    return int(whole) * 100 + int(cents or 0)


def show(cents):
    return f"{cents // 100}.{cents % 100:02}"


def split(cents, ways):
    return [cents // ways] * ways

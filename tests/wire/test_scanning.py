import random

from gateway.wire import jsonio, scanning
from gateway.wire.scanning import Scanner


def test_it_agrees_with_a_plain_search_as_documents_grow_and_change_anywhere(monkeypatch):
    monkeypatch.setattr(scanning, "SLICE", 1001)
    monkeypatch.setattr(scanning, "MAX_PARTS", 31_000)
    rng, needles = random.Random(1), [b"cwd: ", b"<workspace>", b"ab"]
    for _ in range(60):
        scanner = Scanner(needles)
        conversations = [bytes(rng.choices(b"xyz[{\n", k=30_000)) for _ in range(rng.choice([1, 2, 6]))]
        for _ in range(40):
            which = rng.randrange(len(conversations))
            data = conversations[which]
            # Often at a needle, to cut or remove it, or where the scanner's first comparison ends.
            near = rng.choice(
                [0, len(data), len(data) - 2048, rng.randrange(len(data)), data.find(rng.choice(needles))]
            )
            at = max(0, near + rng.randrange(-12, 12))
            added = rng.choice([*needles, b"a", b"b", b""]) + b"." * rng.choice([0, 0, 2040, 5000])
            data = conversations[which] = data[:at] + added + data[at + rng.choice([0, 1, 20, 600]) :]
            scan = scanner.scan(data)
            assert scan.places == [data.find(needle) for needle in needles]
            assert scan.parts == jsonio.count_parts(data) or (scan.parts is None and len(data) <= 31_000)

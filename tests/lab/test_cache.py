import pytest

from gateway.lab.cache import PrefixCache
from gateway.wire.view import Block, Request


class Bench:
    """Prompts are spelt as words of 100 tokens each. Capitals are system text; * is a short mark and ! a long one."""

    def __init__(self, automatic, **options):
        self.now, self.automatic = 0, automatic
        self.cache = PrefixCache(clock=lambda: self.now, minimum=200, **options)

    def use(self, prompt, model="m", **settings):
        blocks = [
            Block(
                "system" if word.isupper() else "user", (), word.strip("*!"), mark={"*": 300, "!": 3600}.get(word[-1])
            )
            for word in prompt.split()
        ]
        request = Request({}, model=model, blocks=blocks, cache_ttl=None if self.automatic else 0, settings=settings)
        return self.cache.use(request, blocks, [100] * len(blocks))

    def __call__(self, *arguments, **settings):
        use = self.use(*arguments, **settings)
        return use.read, use.written


@pytest.fixture
def marked():
    return Bench(automatic=False, lookback=3)


@pytest.fixture
def automatic():
    return Bench(automatic=True)


def test_only_what_ends_at_a_mark_is_stored(marked):
    assert marked("a b c") == (0, 0)
    assert marked("a* b c") == (0, 0)  # under the minimum
    assert marked("a b c* d") == (0, 300)
    assert marked("a b c d e*") == (300, 200)
    assert marked("a b x*") == (0, 300)  # "a b" was never at a mark
    assert marked("a b c d e") == (0, 0)


def test_a_mark_looks_back_only_so_far(marked):
    marked("a b*")
    assert marked("a b c d e*") == (200, 300)
    assert marked("a b w x y z*") == (0, 600)


def test_lifetimes(marked):
    first = marked.use("a b! c d*")
    assert (first.written, first.written_long) == (400, 200)
    for marked.now in (299, 598):  # each hit renews the entry
        assert marked("a b! c d*") == (400, 0)
    marked.now += 301
    late = marked.use("a b! c d*")
    assert (late.read, late.written, late.written_long, late.expired) == (200, 200, 0, 200)


def test_automatic_caching_reads_up_to_the_first_change(automatic):
    assert automatic("a b c d") == (0, 400)
    assert automatic("a b c x e") == (300, 200)
    assert automatic("a x c d") == (0, 400)  # the shared prefix is under the minimum
    assert automatic("a b c d", model="other") == (0, 400)
    automatic.now = 301
    assert automatic("a b c d") == (0, 400)


def test_a_changed_setting_keeps_the_preamble(automatic):
    automatic("A B c d", tool_choice="auto")
    assert automatic("A B c d", tool_choice="any") == (200, 200)


def test_eviction(automatic):
    automatic("a b c")
    automatic.cache.evict()
    use = automatic.use("a b c d")
    assert (use.read, use.expired) == (0, 300)
    assert automatic("a b c d") == (400, 0)

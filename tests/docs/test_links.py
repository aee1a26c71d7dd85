import re
from collections import Counter
from functools import cache

from tests.docs.manual import FENCE
from tests.support import ROOT

INDEX = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(INDEX.parent.rglob("*.md"))]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each relative link."""
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for target in re.findall(r"\]\(([^)\s]+)\)", text):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@cache
def anchors(page):
    """As GitHub makes them from headings. A repeated one is numbered."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def test_every_link_leads_somewhere():
    every_link = [(page, path, anchor) for page in PAGES for path, anchor in links(page)]
    broken = [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page, path, anchor in every_link
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert len(every_link) > len(PAGES)
    assert broken == []


def test_every_page_is_in_the_index():
    listed = {path for path, _ in links(INDEX)}
    assert set(PAGES) - listed == {ROOT / "README.md", INDEX}

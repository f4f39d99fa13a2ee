import re
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.docs import ROOT, run_page
from tests.support.programs import need

PAGES = [str(page.relative_to(ROOT)) for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]


def inline_tokens(page):
    return [child for token in MarkdownIt().parse(page.read_text()) for child in token.children or ()]


def anchors(page):
    tokens = MarkdownIt().parse(page.read_text())
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readmes_examples_print_what_it_says(serve, tmp_path):
    need("curl")
    assert run_page("README.md", tmp_path, replace={"4319": str(serve().port)}) == 3


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    page = ROOT / name
    for token in inline_tokens(page):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        target = page.parent / link.path if link.path else page
        if not link.scheme:
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in anchors(target), f"{link.path}#{link.fragment}"


def test_the_readme_lists_every_page():
    listed = {token.attrs.get("href") for token in inline_tokens(ROOT / "README.md")}
    assert set(PAGES) - listed == {"README.md"}

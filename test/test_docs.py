"""Every link in the docs, and every page that the source names, leads somewhere."""

import re

from helpers import ROOT
from mock_install import install_lines

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
SOURCE_FOLDERS = ("src", "config", "launch", "test", "benchmarks", "examples", "scripts")
SOURCE_SUFFIXES = ("", ".py", ".yaml", ".xml", ".html", ".rviz", ".txt")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor_exists():
    assert not [(page.name, link) for page in PAGES for link in links(page) if not leads_somewhere(link, page)]


def test_every_page_that_the_source_names_exists():
    paths = [ROOT / "Makefile", *(path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))]
    sources = [path for path in paths if path.is_file() and path.suffix in SOURCE_SUFFIXES]
    named = [(path.name, link) for path in sources for link in re.findall(r"docs/[\w/-]+\.md[#\w-]*", path.read_text())]
    assert named
    assert not [(name, link) for name, link in named if not leads_somewhere(link, ROOT / "README.md")]


def test_the_index_lists_every_page():
    rows = re.findall(r"^\| \[.+?\]\((docs/.+?)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(ROOT / link for link in rows) == sorted(DOCS.rglob("*.md"))


def test_the_guide_and_the_image_install_as_the_readme_does():
    readme = install_lines(ROOT / "README.md")
    guide = install_lines(DOCS / "getting-started/ros.md")
    assert "warm-up" in guide
    assert readme.startswith(guide)
    (requirements,) = re.findall(r"pip install (.*?) +#", readme)
    assert requirements in (ROOT / "Dockerfile").read_text()


def test_the_check_notices_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## The node's `rate_hz`\n[a](#the-nodes-rate_hz) [b](#code) [c](gone.md)\n```\n# code\n```\n")
    assert [leads_somewhere(link, page) for link in links(page)] == [True, False, False]

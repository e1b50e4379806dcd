"""What the manual lists is what the code has."""

import re

import pytest
from manual import PAGES, ROOT, tokens_in

from castiron.base import limits
from castiron.cli import commands
from castiron.tools import operator_page

TEXTS = {page: path.read_text("utf-8") for page, path in PAGES.items()}
OWN_PAGES = {
    "bundle": "bundles.md",
    "classify": "tools.md",
    "compile": "containers.md",
    "exec": "onnxruntime.md",
    "onnxifi": "onnxifi.md",
    "translate": "tools.md",
}


def test_the_operator_page_is_current():
    assert TEXTS["operators.md"] == "\n".join(operator_page.lines())


def anchors_in(page):
    tokens = tokens_in(page)
    titles = (tokens[at + 1].content for at, x in enumerate(tokens) if x.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    inline = (child for token in tokens_in(page) for child in token.children or ())
    for link in filter(None, (x.attrGet("href") or x.attrGet("src") for x in inline)):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = PAGES[page].parent / file if file else PAGES[page]
            assert target.exists() and (not anchor or anchor in anchors_in(target.name)), link


def test_the_readme_lists_every_page():
    assert [
        x.name for x in ROOT.glob("docs/*.md") if f"docs/{x.name}" not in TEXTS["README.md"]
    ] == []


@pytest.mark.parametrize("name", commands.commands)
def test_every_option_is_documented(name):
    pages = ("commands.md", "caffe2.md", OWN_PAGES.get(name, "commands.md"))
    words = set(re.findall(r"[\w-]+", " ".join(TEXTS[page] for page in pages)))
    options = (x for x in commands.commands[name].params if x.param_type_name == "option")
    assert [x.opts for x in options if not x.hidden and words.isdisjoint(x.opts)] == []


def test_every_limit_is_stated():
    stated = re.findall(r"\| ([\d,]*\d)", TEXTS["models.md"])
    values = {name: x for name, x in vars(limits).items() if name.startswith("MAX_")}
    assert values and [name for name, x in values.items() if f"{x:,}" not in stated] == []

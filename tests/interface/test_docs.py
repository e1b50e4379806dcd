from pathlib import Path

from castiron.tools import operator_page


def test_the_operator_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert page.read_text("utf-8") == "\n".join(operator_page.lines())

from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from tests.builders import record, simple, step

HOSTILE = [
    "</td></style><script>alert(1)</script><img src=x onerror=alert(1)>",
    "a | b \\| c `d` **e** [f](https://example.com) ![g](h)\n# i",
    "www.example.com @someone \x1b[31m\u202e",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.cells, self.text, self._in_cell = [], [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "td":
            self._in_cell = True
            self.cells.append("")

    def handle_endtag(self, tag):
        self._in_cell &= tag != "td"

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.cells[-1] += data


def pages(out):
    return Page(out.html), Page(
        MarkdownIt().enable(["table", "strikethrough"]).render(out.markdown)
    )


def looping(name):
    turns = [step("try it once more", (100 * n, 5), (name, {}, "no")) for n in range(1, 6)]
    return record(*turns, step(role=name), id=name, agent=name, model=name)


def test_both_renderings_show_the_same_cells_and_verdict(run):
    out = run(looping("stuck"), simple("fine"), record(step("no usage"), id="bare"))
    html, markdown = pages(out)
    assert markdown.cells[-len(html.cells) :] == html.cells
    assert html.cells[html.cells.index("stuck") :][:3] == ["stuck", "stuck", "5"]
    for page in (html, markdown):
        assert "1 of 3 sessions needs a look" in page.text
        for title in ("Worst sessions", "Context growth", "By agent", "By model", "Problems"):
            assert title in page.text
        assert "characters / 4" in page.text


def test_charts_are_inline_in_the_page_and_beside_the_markdown_and_never_stale(run):
    out = run(simple("a"), simple("b"))
    assert pages(out)[0].tags.count("svg") == 3
    (out.folder / "charts" / "mine.svg").touch()
    out = run(simple("a"))
    charts = {path.name for path in (out.folder / "charts").iterdir()}
    assert charts == {"growth-1.svg", "growth-fleet.svg", "mine.svg"}
    assert all(f"(charts/{name})" in out.markdown for name in charts - {"mine.svg"})


@pytest.mark.parametrize("name", HOSTILE)
def test_trace_text_stays_text(run, name):
    harmless, hostile = pages(run(looping("plain"))), pages(run(looping(name)))
    shown = name.replace("\n", "\\n").replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    for expected, page in zip(harmless, hostile, strict=True):
        assert page.tags == expected.tags
        assert page.cells.count(shown) == expected.cells.count("plain") >= 5


def test_a_model_is_one_row_with_and_without_its_provider(run):
    html, _ = pages(run(simple("a"), simple("b", model="gpt-4o-mini")))
    assert "gpt-4o-mini" not in html.cells
    assert html.cells[html.cells.index("openai/gpt-4o-mini") + 1] == "2"

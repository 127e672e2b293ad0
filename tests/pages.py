"""Reading a report or a notebook's cell as a user would see it."""

from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

import nearsight as ns


class Page(HTMLParser):
    """The tags of some HTML, its pieces of text, and the table rows of each section."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.rows, self._cells = [], [], {}, None
        self.feed(source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "section":
            self._table = self.rows[dict(attrs)["id"]] = []
        elif tag == "tr":
            self._table.append([])
        elif tag in ("td", "th"):
            self._cells = self._table[-1]
            self._cells.append("")

    def handle_endtag(self, tag):
        self._cells = None

    def handle_data(self, data):
        if (text := " ".join(data.split())) and self.lasttag not in ("style", "title"):
            self.texts.append(text)
            if self._cells:
                self._cells[-1] = text

    def has(self, name):
        return any(tag == name for tag, _ in self.tags)

    def columns(self, section):
        return {heading: cells for heading, *cells in zip(*self.rows[section], strict=True)}


def page_of(result, **settings):
    with TemporaryDirectory() as folder:
        ns.write_report(result, path := Path(folder, "report.html"), **settings)
        return Page(path.read_text(encoding="utf-8"))


def cell_of(result):
    return Page(result._repr_html_())

"""Sections as HTML: a page that needs no network and runs no script, or a notebook's cell."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nearsight.core.notes import printable
from nearsight.report.plots.style import PHONE_WIDTH, WIDTH, data_uri
from nearsight.report.sections import Section, Text

# Every value is escaped, so a user's labels stay text.
_TEMPLATES = Environment(
    loader=PackageLoader("nearsight.report"),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(kind=lambda block: type(block).__name__, data_uri=data_uri)
_TEMPLATES.globals.update(wide=WIDTH, narrow=PHONE_WIDTH)


def write_page(sections: Iterable[Section], path: Path, *, title: str, command: str | None) -> None:
    """Write a page that ends with the command that repeats the job."""
    maker = Text(f"Made by nearsight {version('nearsight')}.", "aside")
    ending = Section(
        "reproduce", "Reproduce it", [Text(command, "code") if command else None, maker]
    )
    page = _TEMPLATES.get_template("page.html").render(title=title, sections=[*sections, ending])
    path.write_text(page, encoding="utf-8")


def cell_html(sections: Iterable[Section]) -> str:
    """Return a notebook's cell. It brings no style sheet, so the notebook's own theme applies."""
    body = _TEMPLATES.get_template("sections.html").render(sections=sections, level=4)
    # These classes stop a notebook from typesetting a label such as $x$.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

"""Writing small workbooks. A sheet is a list of rows, in which None is a blank."""

import datetime
import zipfile
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import xlsxwriter

SPACE = "urn:oasis:names:tc:opendocument:xmlns"
KIND = "application/vnd.oasis.opendocument.spreadsheet"


class Merged(NamedTuple):
    """A cell that covers others, which are given as None."""

    value: object
    down: int = 1
    across: int = 1


def write_workbook(path, sheets):
    """Text that starts with # becomes a formula that failed."""
    (write_open_document if path.suffix == ".ods" else write_excel)(path, sheets)
    return path


def write_excel(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if isinstance(cell, Merged):
                        last = row + cell.down - 1, column + cell.across - 1
                        sheet.merge_range(row, column, *last, cell.value)
                    elif str(cell).startswith("#"):
                        sheet.write_formula(row, column, "=1/0", None, cell)
                    else:
                        sheet.write(row, column, cell)


def write_open_document(path, sheets):
    tables = "".join(
        f"<table:table table:name={quoteattr(name)}>{''.join(map(row_xml, rows))}</table:table>"
        for name, rows in sheets.items()
    )
    spaces = " ".join(f'xmlns:{own}="{SPACE}:{own}:1.0"' for own in ("office", "table", "text"))
    body = f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", KIND)
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        content = f'<office:document-content {spaces} xmlns:calcext="calc">{body}'
        archive.writestr("content.xml", content + "</office:document-content>")


def row_xml(cells):
    return f"<table:table-row>{''.join(map(cell_xml, cells or [None]))}</table:table-row>"


def cell_xml(cell):
    if cell is None:
        return "<table:table-cell/>"
    if isinstance(cell, Merged):
        spans = (
            f'table:number-rows-spanned="{cell.down}" table:number-columns-spanned="{cell.across}"'
        )
        return cell_xml(cell.value).replace(" ", f" {spans} ", 1)
    if isinstance(cell, datetime.date):
        kind = f'"date" office:date-value="{cell}"'
    elif not isinstance(cell, str):
        kind = f'"float" office:value="{cell}"'
    elif cell.startswith("#"):
        kind = '"string" office:string-value="" calcext:value-type="error"'
    else:
        kind = '"string"'
    text = f"<text:p>{escape(str(cell))}</text:p>"
    return f"<table:table-cell office:value-type={kind}>{text}</table:table-cell>"

"""What fastexcel does not tell of a workbook: its size, failed formulas and merged cells.

In a zipped workbook these are found by searching the XML, which is much quicker than parsing it.
"""

import html
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from nearsight.core.errors import InputError
from nearsight.io.tables.table import check_limit

MAX_WORKBOOK_CELLS = 10_000_000
MAX_WORKBOOK_BYTES = 10**9
_CHUNK_BYTES = _SEARCHED_BYTES = 2**22
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_ADDRESS = re.compile(rb' r="([A-Z]+)(\d+)"')
_FILLED = re.compile(_ADDRESS.pattern + rb"[^>/]*>")
_OPEN_DOCUMENT = "content.xml"
_SHEET_OR_ROW = re.compile(
    rb'<table:table (?:[^>]* )?table:name="([^"]*)"|<table:table-row\b([^>]*)>'
)
_OPEN_CELL = re.compile(rb"<table:(?:covered-)?table-cell\b([^>]*)>(?:<text:p>([^<]*))?")
_MERGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')
_ERROR = re.compile(rb' t="e"')
_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_ZERO, _OTHER_RESULT = re.compile(rb"</f><v>0</v>"), re.compile(rb"</f><v>(?!0?<)")
_NO_RESULT = "a formula with no saved result: recalculate and save"


class Marks(NamedTuple):
    """What a sheet's failed formulas show, and the first and last cell of each merged range.

    Cells are given by row and column, from 0.
    """

    failures: dict[tuple[int, int], str]
    merges: list[tuple[int, int, int, int]]


def check_size(path: Path, only: str | None) -> None:
    """Refuse a workbook past the limits, counting all sheets or `only` one."""
    check_limit(path, path.stat().st_size, MAX_WORKBOOK_BYTES, "bytes")
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_limit(path, size, MAX_WORKBOOK_BYTES, "bytes when unpacked")
        cells = 0
        for name, rows, columns in _extents(archive, only):
            if cells + rows * columns > MAX_WORKBOOK_CELLS:
                raise InputError(
                    f"{path} has more than {MAX_WORKBOOK_CELLS:,} cells, which is the limit: sheet "
                    f"{name!r} reaches cell {address(rows - 1, columns - 1)}. Delete any stray "
                    "rows and columns, or save the table as CSV"
                )
            cells += rows * columns


def sheet_marks(path: Path, only: str | None) -> dict[str, Marks]:
    """Find each sheet's failed formulas and merged cells, both of which would read as blanks."""
    if not zipfile.is_zipfile(path):
        return _old_excel_marks(path)
    with zipfile.ZipFile(path) as archive:
        if _OPEN_DOCUMENT in archive.namelist():
            return _open_document_marks(archive)
        return {name: _excel_marks(archive, part) for name, part in _parts(archive, only)}


def description(path: Path) -> str:
    """Return the comments among an Excel workbook's properties."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        properties = ElementTree.fromstring(archive.read("docProps/core.xml"))
        return properties.findtext("{*}description", "")
    return ""


def address(row: int, column: int) -> str:
    """Name a cell as a spreadsheet does, given its row and column from 0."""
    letters = ""
    while column >= 0:
        column, letter = divmod(column, 26)
        column, letters = column - 1, chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"


def _column_count(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _extents(archive: zipfile.ZipFile, only: str | None) -> Iterator[tuple[str, int, int]]:
    if _OPEN_DOCUMENT in archive.namelist():
        yield from _open_document_extents(archive)  # its sheets are all loaded together
    for name, part in _parts(archive, only):
        yield name, *_extent(archive, part)


def _parts(archive: zipfile.ZipFile, only: str | None) -> Iterator[tuple[str, str]]:
    if "xl/workbook.xml" not in archive.namelist():
        return
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        target = next(targets[value] for key, value in sheet.items() if key.endswith("}id"))
        if only in (None, name := sheet.get("name", "")):
            yield name, target[1:] if target.startswith("/") else f"xl/{target}"


def _chunks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Yield the XML in pieces that split no row."""
    rest, row_end = b"", b"</table:table-row>" if part == _OPEN_DOCUMENT else b"row>"
    with archive.open(part) as file:
        while chunk := file.read(_CHUNK_BYTES):
            whole, border, rest = (rest + chunk).rpartition(row_end)
            yield whole + border
    yield rest


def _extent(archive: zipfile.ZipFile, part: str) -> tuple[int, int]:
    rows = columns = 0
    with archive.open(part) as file:
        declared = _DIMENSION.search(file.read(2**12))
    # A small sheet may declare too much, by cells that are only formatted, or too little.
    if declared and archive.getinfo(part).file_size > _SEARCHED_BYTES:
        return int(declared[2]), _column_count(declared[1])
    for chunk in _chunks(archive, part):
        if cells := _FILLED.findall(chunk):
            rows = int(cells[-1][1])
            columns = max(columns, *map(_column_count, dict(cells)))
        if rows * columns > MAX_WORKBOOK_CELLS:
            break
    return rows, columns


def _excel_marks(archive: zipfile.ZipFile, part: str) -> Marks:
    # A program that cannot calculate asks Excel to do so on opening, and saves 0 for each result.
    has_placeholders = b"fullCalcOnLoad" in archive.read("xl/workbook.xml")
    marks = Marks({}, [])
    zeros: dict[tuple[int, int], str] = {}
    for chunk in _chunks(archive, part):
        if b'"e"' in chunk:
            marks.failures.update(_cells_with(_ERROR, chunk))
        if b"</f>" in chunk:
            marks.failures.update(dict.fromkeys(_cells_with(_UNCALCULATED, chunk), _NO_RESULT))
            has_placeholders = has_placeholders and not _OTHER_RESULT.search(chunk)
            zeros |= _cells_with(_ZERO, chunk) if has_placeholders else {}
    for left, top, right, bottom in _MERGE.findall(chunk):  # They follow the last row.
        marks.merges.append((*_position(left, top), *_position(right, bottom)))
    marks.failures.update(dict.fromkeys(zeros if has_placeholders else (), _NO_RESULT))
    return marks


def _cells_with(pattern: re.Pattern[bytes], xml: bytes) -> dict[tuple[int, int], str]:
    """Return the value that each matching cell shows."""
    cells = {}
    for found in pattern.finditer(xml):
        cell = xml[xml.rfind(b"<c ", 0, found.start()) : xml.find(b"</c>", found.start())]
        # A formula may return empty text on purpose.
        if (place := _ADDRESS.search(cell)) and b't="str"' not in cell:
            shown = re.search(rb"<v>(.+)</v>", cell)
            cells[_position(*place.groups())] = shown[1].decode() if shown else _NO_RESULT
    return cells


def _position(letters: bytes, digits: bytes) -> tuple[int, int]:
    return int(digits) - 1, _column_count(letters) - 1


def _old_excel_marks(path: Path) -> dict[str, Marks]:
    import xlrd

    try:
        book = xlrd.open_workbook(path, formatting_info=True, logfile=io.StringIO())
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError) as error:
        raise zipfile.BadZipFile(error) from None
    marks = {}
    for sheet in book.sheets():
        failures = {
            (row, column): xlrd.error_text_from_code.get(sheet.cell_value(row, column), "#ERROR")
            for row in range(sheet.nrows)
            for column, kind in enumerate(sheet.row_types(row))
            if kind == xlrd.XL_CELL_ERROR
        }
        merges = [(top, left, end - 1, right - 1) for top, end, left, right in sheet.merged_cells]
        marks[sheet.name] = Marks(failures, merges)
    return marks


def _open_document_rows(archive: zipfile.ZipFile) -> Iterator[tuple[str, range, bytes]]:
    """Yield the XML of each row, with its sheet and the numbers of the rows that it stands for."""
    name, rows = "", range(0)
    for chunk in _chunks(archive, _OPEN_DOCUMENT):
        pieces = _SHEET_OR_ROW.split(chunk)
        for sheet, settings, cells in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            if sheet is not None:
                name, rows = html.unescape(sheet.decode()), range(0)
            else:
                rows = range(rows.stop, rows.stop + 1 + _more(b"repeated", settings))
                yield name, rows, cells


def _open_document_extents(archive: zipfile.ZipFile) -> Iterator[tuple[str, int, int]]:
    """Measure each sheet up to its last value."""
    extents: dict[str, tuple[int, int]] = {}
    for name, rows, cells in _open_document_rows(archive):
        if (last := cells.rfind(b"office:value-type=")) >= 0:
            filled = cells[: cells.find(b">", last)]
            width = filled.count(b"<table:table-cell") + filled.count(b"<table:covered")
            width = max(width + _more(b"repeated", filled), extents.get(name, (0, 0))[1])
            extents[name] = rows.stop, width
            if rows.stop * width > MAX_WORKBOOK_CELLS:
                break
    return ((name, *extent) for name, extent in extents.items())


def _more(attribute: bytes, xml: bytes) -> int:
    """Count the further rows or cells that are repeated or spanned, besides those written out."""
    if attribute not in xml:
        return 0
    return sum(int(count) - 1 for count in re.findall(attribute + rb'="(\d+)"', xml))


def _open_document_marks(archive: zipfile.ZipFile) -> dict[str, Marks]:
    marks: dict[str, Marks] = {}
    for name, rows, cells in _open_document_rows(archive):
        if b'value-type="error"' not in cells and b"-spanned=" not in cells:
            continue
        own, column = marks.setdefault(name, Marks({}, [])), 0
        for settings, text in _OPEN_CELL.findall(cells):
            columns = range(column, column + 1 + _more(b"repeated", settings))
            if b'value-type="error"' in settings:
                own.failures.update(dict.fromkeys(product(rows, columns), text.decode() or "#N/A"))
            down, across = (_more(way, settings) for way in (b"rows-spanned", b"columns-spanned"))
            if down or across:
                own.merges.append((rows.start, column, rows.start + down, column + across))
            column = columns.stop
    return marks

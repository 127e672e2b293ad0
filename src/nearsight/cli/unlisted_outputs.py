"""Recognising results that have no checksums, as versions 1.0 and 1.1 left them.

Each command saved a JSON record, whose exact form an edit seldom keeps. Its tables are checked
against that record, and its pages and pictures by the marks of the program that drew them.
"""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

# Some of the keys of each record.
_KEYS = {
    "result": [{"planning_discount", "score", "coverage"}, {"rows", "bound"}, {"traces", "growth"}],
    "variants": [{"vary", "variants"}],
    "explanation": [{"rows", "reward_ranges"}],
    "comparison": [{"new", "improvement", "advice"}],
    "score": [{"score", "steps", "seconds"}],
}


def is_unedited_output(path: Path) -> bool:
    try:
        return bool(_is_unedited(path))
    except (OSError, ValueError, LookupError, TypeError, csv.Error, BadZipFile):
        return False


def _is_unedited(path: Path) -> object:
    suffix, record = (
        path.suffix.lower(),
        path.with_stem(path.stem if path.stem in _KEYS else "result").with_suffix(".json"),
    )
    if suffix == ".gif":
        with _opened_image(path) as image:
            return (image.info["duration"], image.info["loop"]) == (
                140,
                0,
            ) and "comment" not in image.info
    if path.stem.startswith("figure"):
        rows = _csv_rows(path.with_suffix(".csv"))
        is_numbers = all(isinstance(cell, float) for row in rows[1:] for cell in row)
        return (is_numbers or suffix == ".png") and _is_plot(path.with_suffix(".png"))
    if suffix == ".xlsx":
        return _is_policy_workbook(path)
    found = _record(record)
    if path.stem == "policy":
        return _is_policy_file(path, found)
    if suffix == ".png":
        return _is_plot(path)
    if suffix == ".html":
        return re.fullmatch(
            r"(?s)\s*<!DOCTYPE html>.*Made by nearsight \d.*</html>\s*", path.read_text("utf-8")
        )
    if path.name == "explanation.csv":
        keys = "action", "value", "runner_up", "margin", "share"
        wanted = [_cells(row[key] for key in keys) for row in found["rows"]]
        return [row[-len(keys) :] for row in _csv_rows(path)[1:]] == wanted
    if path.name == "variants.csv":
        policies = [_cells(one["policy"].values()) for one in found["variants"]]
        columns = list(zip(*_csv_rows(path)[1:], strict=True))[-len(policies) :]
        return list(map(_sorted, columns)) == list(map(_sorted, policies))
    return path == record


def _record(path: Path) -> Any:
    record = json.loads(text := path.read_text("utf-8"))
    if json.dumps(record) + "\n" != text or not any(
        keys <= set(record) for keys in _KEYS[path.stem]
    ):
        raise ValueError("this is not a record as nearsight writes one")
    return record


def _is_policy_file(path: Path, found: Any) -> bool:
    """Check policy.json against the record, or policy.csv against both."""
    from nearsight.core.policy import TabularPolicy
    from nearsight.io.policies.files import load_policy
    from nearsight.io.spreadsheet import policy_columns

    saved = path.with_suffix(".json")
    if "policy" not in found:
        return (
            path == saved
            and "score" in found
            and json.loads(path.read_bytes())["format"] == "nearsight-policy"
        )
    if not isinstance(policy := load_policy(saved), TabularPolicy):
        return False
    if path == saved:
        return _sorted(_cells(policy.values())) == _sorted(_cells(found["policy"].values()))
    rows, columns = _csv_rows(path), policy_columns(policy, None, "")
    wanted = [_cells(columns), *map(_cells, zip(*columns.values(), strict=True))]
    values = found.get("values") or found.get("estimated_values")
    extra = {cell for row in rows[1:] for cell in row[len(columns) :]}
    return (
        [row[: len(columns)] for row in rows] == wanted
        and rows[0][len(columns) :] in ([], ["value"], ["estimated_value"])
        and (values is None or extra <= {"", *_cells(values.values())})
    )


def _is_policy_workbook(path: Path) -> bool:
    """Saving a workbook again, in any program, changes the time that it says it was modified."""
    with ZipFile(path) as book:
        created, modified = re.findall(rb">(\d{4}-[^<]*)</dcterms", book.read("docProps/core.xml"))
        sheets = re.findall(rb'<sheet name="([^"]*)"', book.read("xl/workbook.xml"))
    table = (path.parent if path.name == "policy.xlsx" else path.with_suffix("")) / "policy.csv"
    if created != modified or sheets != [b"Policy"] or not _record(table.with_name("result.json")):
        return False
    import polars as pl

    cells = pl.read_excel(path, has_header=False, infer_schema_length=0, drop_empty_cols=False)
    return [_cells(row)[:-1] for row in cells.rows()] == [row[:-1] for row in _csv_rows(table)]


def _is_plot(path: Path) -> bool:
    with _opened_image(path) as image:
        return "Matplotlib" in image.info["Software"] and round(image.info["dpi"][0]) == 160


def _opened_image(path: Path) -> Any:
    from PIL import Image

    return Image.open(path)


def _csv_rows(path: Path) -> list[list[Any]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(map(_cells, csv.reader(file)))


def _cells(values: Iterable[Any]) -> list[Any]:
    """Bring cells to one form, whether they came from JSON, a CSV file or a workbook."""
    return [_cell(tuple(value) if isinstance(value, list) else value) for value in values]


def _cell(value: Any) -> float | str:
    text = "" if value is None else str(value).removeprefix("'")
    try:
        number = float(text)
    except ValueError:
        return text
    return number if abs(number) < float("inf") else ""  # JSON has null for these.


def _sorted(cells: Iterable[Any]) -> list[str]:
    return sorted(str(cell) for cell in cells if cell != "")

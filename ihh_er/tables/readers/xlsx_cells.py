"""What an xlsx sheet says of its cells besides their values, which calamine does not pass on."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ihh_er.tables.readers.layout import HEAD_ROWS

Place = tuple[int, int]  # a row's number from 1, and a column's position from 0

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%", "20": "h:mm", "21": "h:mm:ss"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')  # parts of a format that scale nothing
_FORMULA = re.compile(rb"<(\w+:)?f[ />]")
_LONGEST_DURATION = 366  # days; a greater number is a timestamp whose date is not shown


class CellDetails(NamedTuple):
    percentages: set[Place]  # shown as 100 times their value
    durations: dict[Place, timedelta]  # shown as hours and minutes; calamine takes some for dates
    unsaved: list[Place]  # formulas that no spreadsheet has calculated


def read_details(path: Path, sheet: str) -> CellDetails:
    """Raises KeyError or ParseError for a damaged file. The older xls format gives no details."""
    details = CellDetails(set(), {}, [])
    if not _is_xlsx(path):
        return details
    with zipfile.ZipFile(path) as book:
        workbook = ElementTree.fromstring(book.read("xl/workbook.xml"))
        member = _member(book, workbook, sheet)
        formats = {
            style: _LITERAL.sub("", _BUILT_IN_FORMATS.get(code, code)).lower()
            for style, code in _formats(book).items()
        }
        percent = {style for style, code in formats.items() if "%" in code}
        clock = {style for style, code in formats.items() if re.match(r"h+:m+[^dy]*$", code)}
        if not (percent or clock or _FORMULA.search(book.read(member))):
            return details
        stand_ins = ("", "0") if _awaits_calculation(workbook) else ("",)
        with book.open(member) as xml:
            for place, cell in _cells(xml):
                style, value = cell.get("s"), cell.findtext("{*}v", "")
                is_number = cell.get("t", "n") == "n"
                if style in percent:
                    details.percentages.add(place)
                if style in clock and is_number and value and 0 <= float(value) < _LONGEST_DURATION:
                    details.durations[place] = timedelta(milliseconds=round(float(value) * 864e5))
                if is_number and value in stand_ins and cell.find("{*}f") is not None:
                    details.unsaved.append(place)
    return details


def first_formats(path: Path, sheet: str, header_row: int) -> dict[int, str]:
    """By column, the number format of the first number in the rows just under the header."""
    if not _is_xlsx(path):
        return {}
    by_column: dict[int, str] = {}
    with zipfile.ZipFile(path) as book:
        formats, workbook = _formats(book), ElementTree.fromstring(book.read("xl/workbook.xml"))
        with book.open(_member(book, workbook, sheet)) as xml:
            for (row, column), cell in _cells(xml):
                if row > header_row + HEAD_ROWS:
                    break
                if row > header_row and cell.get("t", "n") == "n" and cell.findtext("{*}v"):
                    by_column.setdefault(column, formats.get(cell.get("s", ""), ""))
    return by_column


def _is_xlsx(path: Path) -> bool:
    return zipfile.is_zipfile(path) and path.suffix.lower() != ".xls"


def _awaits_calculation(workbook: Element) -> bool:
    """Whether no spreadsheet has calculated it. XlsxWriter then gives each formula the value 0."""
    return any(
        settings.get("fullCalcOnLoad") in ("1", "true") or settings.get("calcOnSave") == "0"
        for settings in workbook.iterfind("{*}calcPr")
    )


def _cells(xml: IO[bytes]) -> Iterator[tuple[Place, Element]]:
    """A row or cell that does not give its place follows the one before."""
    number = 0
    for _, row in ElementTree.iterparse(xml):
        if row.tag.rpartition("}")[2] != "row":
            continue
        number, position = int(row.get("r", number + 1)), -1
        for cell in row:
            position = _position(cell.attrib["r"]) if cell.get("r") else position + 1
            yield (number, position), cell
        row.clear()


def _member(book: zipfile.ZipFile, workbook: Element, sheet: str) -> str:
    """The sheet's file in the archive."""
    sheets = workbook.iterfind("{*}sheets/{*}sheet")
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    ids = {s.get("name"): s.get(key) for s in sheets for key in s.attrib if key.endswith("}id")}
    targets = {link.get("Id"): link.attrib["Target"] for link in links}
    return posixpath.join("xl", targets[ids[sheet]]).lstrip("/")


def _formats(book: zipfile.ZipFile) -> dict[str, str]:
    """The number format of each cell style. A built-in one is its index, and General is ""."""
    if "xl/styles.xml" not in book.namelist():
        return {}
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    codes = {"0": ""} | {
        custom.attrib["numFmtId"]: custom.attrib["formatCode"]
        for custom in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    used = (style.get("numFmtId", "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(style): codes.get(key, key) for style, key in enumerate(used)}


def _position(reference: str) -> int:
    """The column of a reference such as AB12, from 0."""
    position = 0
    for letter in reference.rstrip("0123456789").upper():
        position = 26 * position + ord(letter) - ord("A") + 1
    return position - 1

"""What an xlsx sheet says of its cells besides their values, which calamine does not pass on."""

import posixpath
import re
import zipfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

Place = tuple[int, int]  # a row's number from 1, and a column's position from 0

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%", "20": "h:mm", "21": "h:mm:ss"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')  # parts of a format that scale nothing
_FORMULA = re.compile(rb"<(\w+:)?f[ />]")


class Remarks(NamedTuple):
    percentages: set[Place]  # shown as 100 times their value
    clock_times: set[Place]  # shown as hours and minutes, with no date
    unsaved: list[Place]  # formulas that no spreadsheet has calculated


def read_remarks(path: Path, sheet: str) -> Remarks:
    """Raises KeyError or ParseError for a damaged file. The older xls format has no remarks."""
    found = Remarks(set(), set(), [])
    if not zipfile.is_zipfile(path) or path.suffix.lower() == ".xls":
        return found
    with zipfile.ZipFile(path) as book:
        formats, member = _formats(book), _member(book, sheet)
        percent = {style for style, code in formats.items() if "%" in code}
        clock = {style for style, code in formats.items() if re.match(r"h+:m+[^dy]*$", code)}
        if not (percent or clock or _FORMULA.search(book.read(member))):
            return found
        number = 0
        with book.open(member) as xml:
            for _, row in ElementTree.iterparse(xml):
                if row.tag.rpartition("}")[2] != "row":
                    continue
                number, position = int(row.get("r", number + 1)), -1
                for cell in row:
                    position = _position(cell.attrib["r"]) if cell.get("r") else position + 1
                    if cell.get("s") in percent:
                        found.percentages.add((number, position))
                    if cell.get("s") in clock:
                        found.clock_times.add((number, position))
                    is_saved = cell.findtext("{*}v") or cell.get("t") in ("str", "inlineStr")
                    if not is_saved and cell.find("{*}f") is not None:
                        found.unsaved.append((number, position))
                row.clear()
    return found


def _member(book: zipfile.ZipFile, sheet: str) -> str:
    """The sheet's file in the archive."""
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    link = {s.get("name"): s.get(key) for s in sheets for key in s.attrib if key.endswith("}id")}
    targets = {own.get("Id"): own.attrib["Target"] for own in links}
    return posixpath.join("xl", targets[link[sheet]]).lstrip("/")


def _formats(book: zipfile.ZipFile) -> dict[str, str]:
    """The number format of each cell style, without its literal text."""
    if "xl/styles.xml" not in book.namelist():
        return {}
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    codes = _BUILT_IN_FORMATS | {
        own.attrib["numFmtId"]: _LITERAL.sub("", own.attrib["formatCode"]).lower()
        for own in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    used = (own.get("numFmtId", "") for own in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(style): codes.get(key, "") for style, key in enumerate(used)}


def _position(reference: str) -> int:
    """The column of a reference such as AB12, from 0."""
    position = 0
    for letter in reference.rstrip("0123456789").upper():
        position = 26 * position + ord(letter) - ord("A") + 1
    return position - 1

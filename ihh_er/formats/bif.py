"""The Bayesian Interchange Format."""

import itertools
import math
import re

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_BIF_BYTES
from ihh_er.families.node import Node
from ihh_er.formats import interchange
from ihh_er.network.network import Network

MAX_BYTES = MAX_BIF_BYTES

_TOKEN = re.compile(
    r"(?P<skip>\s+|//[^\n]*|/\*.*?(?:\*/|\Z))"
    r'|"(?P<quoted>[^"]*)"|[{}()\[\];|,]|(?:(?!//|/\*)[^\s{}()\[\];|,"])+',
    re.DOTALL,
)
# What every reader that we test against takes as one word.
_KEYWORDS = "network|variable|probability|property|type|discrete|default|table"
_WORD = rf"(?!({_KEYWORDS})$)[A-Za-z_][A-Za-z0-9_.%?-]*"
_NAME = rf"(?!.*(table|default)[0-9eE.-]){_WORD}"  # pgmpy finds a row of numbers in "table1"
_LABEL = rf"{_WORD}|-?[0-9]+"


def dumps(net: Network) -> str:
    interchange.check_writable(net, "BIF", _NAME, _LABEL, ".xmlbif or .json")
    lines = ["network ihh_er {", "}"]
    for name, column in net.columns.items():
        if len(column.labels) == 1:
            raise InputError(
                f"BIF's readers refuse {quoted(name)}, which has one label. Save as .xmlbif."
            )
        labels = ", ".join(map(str, column.labels))
        lines += [
            f"variable {name} {{",
            f"  type discrete [ {len(column.labels)} ] {{ {labels} }};",
            "}",
        ]
    for name, node in net.nodes.items():
        given = f" | {', '.join(node.groups)}" if node.groups else ""
        lines.append(f"probability ( {name}{given} ) {{")
        for codes in np.ndindex(node.shape):
            row = interchange.row_name(node, codes) if codes else "table"
            numbers = ", ".join(map(repr, net.probabilities(name)[codes].tolist()))
            lines.append(f"  {row} {numbers};")
        lines.append("}")
    return "\n".join(lines) + "\n"


_Token = re.Match[str]


class _Tokens:
    def __init__(self, text: str) -> None:
        self._text = text
        self._rest = (token for token in _TOKEN.finditer(text) if token["skip"] is None)
        self._upcoming = next(self._rest, None)
        self._position = 0

    def __bool__(self) -> bool:
        return self._upcoming is not None

    def _next(self) -> _Token:
        if self._upcoming is None:
            raise self.error("the file ends in the middle of a block")
        token, self._upcoming = self._upcoming, next(self._rest, None)
        self._position = token.start()
        return token

    def take(self, *expected: str) -> str:
        """The next token, which is one of those expected. Properties before it are skipped."""
        while (word := self._next()[0]) == "property":
            self.until(";")
        if word not in expected:
            raise self.error(f"expected {' or '.join(expected)}, and found {quoted(word)}")
        return word

    def until(self, end: str) -> list[_Token]:
        tokens = []
        while (token := self._next())[0] != end:
            tokens.append(token)
        return tokens

    def in_parentheses(self, end: str) -> tuple[list[_Token], list[_Token]]:
        """The tokens before and after the last ")" up to `end`. A label may hold an earlier one."""
        tokens = self.until(end)
        closing = [i for i, token in enumerate(tokens) if token[0] == ")"]
        if not closing:
            raise self.error(f"expected ), and found {quoted(end)}")
        return tokens[: closing[-1]], tokens[closing[-1] + 1 :]

    def error(self, problem: str) -> InputError:
        line = self._text.count("\n", 0, self._position) + 1
        return InputError(f"line {line}: {problem}. Mend it.")


def _words(tokens: list[_Token]) -> list[str]:
    """A list whose items are parted by spaces or commas."""
    return [_phrase([token]) for token in tokens if token[0] != ","]


def _phrase(tokens: list[_Token]) -> str:
    """Tokens as one name or label, with a space wherever they do not touch."""
    text, end = "", None
    for token in tokens:
        if end not in (None, token.start()):
            text += " "
        text += token[0] if token["quoted"] is None else token["quoted"]
        end = token.end()
    return text


def _phrases(tokens: list[_Token], marks: str = ",") -> list[str]:
    """A list whose items are parted by the marks, and may hold spaces and brackets."""
    runs = itertools.groupby(tokens, lambda token: token[0] in marks)
    return [_phrase(list(run)) for is_mark, run in runs if not is_mark]


def _items(tokens: list[_Token], expected: int) -> list[str]:
    """A list of labels, parted by commas or, in the format's first version, by spaces alone."""
    phrases = _phrases(tokens)
    if len(phrases) < expected:
        return _words(tokens)
    if len(phrases) == expected:
        return phrases
    joined: list[str] = []
    for phrase in phrases:  # pgmpy leaves the comma in an interval such as [0, 95)
        if joined and re.fullmatch(r"[\[(][^\])]*", joined[-1]):
            joined[-1] += f", {phrase}"
        else:
            joined.append(phrase)
    return joined


_Entry = tuple[str, list[_Token], list[str]]  # "table", "default" or "(", labels, and numbers
_Probability = tuple[list[_Token], list[_Entry]]  # a column with its parents, and its entries


def loads(content: bytes) -> Network:
    try:
        labels, blocks = _declarations(_Tokens(content.decode()))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.") from None
    parents: dict[str, list[str]] = {}
    entries: dict[str, list[_Entry]] = {}
    for family, its_entries in blocks:
        names = _phrases(family, "|,")
        if not set(names) <= labels.keys():  # they may be parted by spaces alone
            names = [word for word in _words(family) if word != "|"]
        name, *given = names or [""]
        if name in parents:
            raise InputError(f"{quoted(name)} has two tables. Remove one.")
        parents[name], entries[name] = given, its_entries
    return interchange.network(labels, parents, lambda node: _table(node, entries[node.name]))


def _declarations(tokens: _Tokens) -> tuple[dict[str, list[str]], list[_Probability]]:
    """Each variable's labels, and the blocks of probabilities, which may come before them."""
    labels: dict[str, list[str]] = {}
    blocks = []
    while tokens:
        keyword = tokens.take("network", "variable", "probability")
        if keyword == "network":
            tokens.until("}")
        elif keyword == "variable":
            name = _phrase(tokens.until("{"))
            if name in labels:
                raise tokens.error(f"{quoted(name)} is declared twice")
            labels[name] = _labels(tokens)
        else:
            tokens.take("(")
            blocks.append((tokens.in_parentheses("{")[0], _entries(tokens)))
    return labels, blocks


def _labels(tokens: _Tokens) -> list[str]:
    tokens.take("type")
    tokens.take("discrete")
    tokens.take("[")
    size = _phrase(tokens.until("]"))
    tokens.take("{")
    labels = _items(tokens.until("}"), int(size) if size.isdecimal() else 0)
    if str(len(labels)) != size:
        raise tokens.error(f"{size} labels are announced, and {len(labels)} are listed")
    tokens.take(";")
    tokens.take("}")
    return labels


def _entries(tokens: _Tokens) -> list[_Entry]:
    entries = []
    while (start := tokens.take("(", "table", "default", "}")) != "}":
        row, numbers = tokens.in_parentheses(";") if start == "(" else ([], tokens.until(";"))
        entries.append((start, row, _words(numbers)))
    return entries


def _table(node: Node, entries: list[_Entry]) -> Array:
    """The table, with each row placed by its labels and not by its position in the file."""
    table = np.full((*node.shape, node.size), np.nan)
    default = np.full(node.size, np.nan)
    for start, given, texts in entries:
        if start == "table":  # the column's own label changes slowest
            values = interchange.numbers(node.name, texts, math.prod(table.shape))
            table = np.moveaxis(values.reshape(node.size, *node.shape), 0, -1)
        elif start == "default":
            default = interchange.numbers(node.name, texts, node.size)
        else:
            row = _items(given, len(node.groups))
            where = f"the table of {quoted(node.name)}, row ({', '.join(row)})"
            given_labels = zip(node.groups, row, strict=False)
            codes = tuple(node.columns[parent].lookup.find(label) for parent, label in given_labels)
            if len(row) != len(node.groups) or None in codes:
                raise InputError(f"{where} does not give one label of each parent. Mend it.")
            if not np.isnan(table[codes]).all():
                raise InputError(f"{where} is given twice. Remove one.")
            table[codes] = interchange.numbers(node.name, texts, node.size)
    return np.where(np.isnan(table), default, table)

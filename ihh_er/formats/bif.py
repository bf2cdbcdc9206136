"""The Bayesian Interchange Format."""

import math
import re

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.node import Node
from ihh_er.formats import interchange
from ihh_er.network.network import Network
from ihh_er.network.skeleton import Skeleton

_TOKEN = re.compile(
    r"(?P<skip>\s+|//[^\n]*|/\*.*?(?:\*/|\Z)|property\s(?:\"[^\"]*\"|[^;\"])*;|,)"
    r'|"(?P<quoted>[^"]*)"|[{}()\[\];|]|[^\s{}()\[\];|,"]+',
    re.DOTALL,
)
# What every reader that we test against takes as one word.
_KEYWORDS = "network|variable|probability|property|type|discrete|default|table"
_NAME = rf"(?!({_KEYWORDS})$)[A-Za-z_][A-Za-z0-9_.%?-]*"
_LABEL = rf"{_NAME}|-?[0-9]+"


def dumps(net: Network) -> str:
    interchange.check_writable(net, "BIF", _NAME, _LABEL, ".xmlbif or .json")
    lines = ["network ihh_er {", "}"]
    for name, column in net.columns.items():
        if column.size == 1:
            raise InputError(
                f"BIF's readers refuse {quoted(name)}, which has one label. Save as .xmlbif."
            )
        labels = ", ".join(map(str, column.labels))
        lines += [f"variable {name} {{", f"  type discrete [ {column.size} ] {{ {labels} }};", "}"]
    for name, node in net.nodes.items():
        given = f" | {', '.join(node.groups)}" if node.groups else ""
        lines.append(f"probability ( {name}{given} ) {{")
        for codes in np.ndindex(node.shape):
            row = interchange.row_name(node, net.columns, codes) if codes else "table"
            lines.append(
                f"  {row} {', '.join(map(repr, net.probabilities(name)[codes].tolist()))};"
            )
        lines.append("}")
    return "\n".join(lines) + "\n"


class _Tokens:
    def __init__(self, text: str) -> None:
        self._text = text
        self._left = [token for token in _TOKEN.finditer(text) if token["skip"] is None][::-1]
        self._position = 0

    def __bool__(self) -> bool:
        return bool(self._left)

    def take(self, *expected: str) -> str:
        if not self._left:
            raise self.error("the file ends in the middle of a block")
        token = self._left.pop()
        self._position = token.start()
        if expected and token[0] not in expected:
            raise self.error(f"expected {' or '.join(expected)}, and found {quoted(token[0])}")
        return token[0] if token["quoted"] is None else token["quoted"]

    def until(self, end: str) -> list[str]:
        return list(iter(self.take, end))

    def error(self, problem: str) -> InputError:
        line = self._text.count("\n", 0, self._position) + 1
        return InputError(f"line {line}: {problem}. Mend it.")


_Entry = tuple[str, list[str], list[str]]  # "table", "default" or "(", a row's labels, its numbers


def loads(content: bytes) -> Network:
    try:
        tokens = _Tokens(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.") from None
    labels: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    entries: dict[str, list[_Entry]] = {}
    while tokens:
        block = tokens.take("network", "variable", "probability")
        if block == "network":
            tokens.until("}")
        elif block == "variable":
            name = " ".join(tokens.until("{"))
            if name in labels:
                raise tokens.error(f"{quoted(name)} is declared twice")
            labels[name] = _labels(tokens)
        else:
            tokens.take("(")
            name, *given = [word for word in tokens.until(")") if word != "|"] or [""]
            if name in parents:
                raise tokens.error(f"{quoted(name)} has two tables")
            parents[name], entries[name] = given, _entries(tokens)
    shape = interchange.skeleton(labels, parents)
    tables = {name: _table(node, shape, entries[name]) for name, node in shape.nodes.items()}
    return interchange.network(shape, tables)


def _labels(tokens: _Tokens) -> list[str]:
    tokens.take("type")
    tokens.take("discrete")
    tokens.take("[")
    size = "".join(tokens.until("]"))
    tokens.take("{")
    labels = tokens.until("}")
    if str(len(labels)) != size:
        raise tokens.error(f"{size} labels are announced, and {len(labels)} are listed")
    tokens.take(";")
    tokens.take("}")
    return labels


def _entries(tokens: _Tokens) -> list[_Entry]:
    tokens.take("{")
    entries = []
    while (start := tokens.take("(", "table", "default", "}")) != "}":
        entries.append((start, tokens.until(")") if start == "(" else [], tokens.until(";")))
    return entries


def _table(node: Node, shape: Skeleton, entries: list[_Entry]) -> Array:
    """The table, with each row placed by its labels and not by its position in the file."""
    table = np.full((*node.shape, node.size), np.nan)
    default = np.full(node.size, np.nan)
    for start, row, texts in entries:
        if start == "table":  # the column's own label changes slowest
            values = interchange.numbers(node.name, texts, math.prod(table.shape))
            table = np.moveaxis(values.reshape(node.size, *node.shape), 0, -1)
        elif start == "default":
            default = interchange.numbers(node.name, texts, node.size)
        else:
            where = f"the table of {quoted(node.name)}, row ({', '.join(row)})"
            codes = tuple(
                shape.columns[p].lookup.find(x) for p, x in zip(node.groups, row, strict=False)
            )
            if len(row) != len(node.groups) or None in codes:
                raise InputError(f"{where} does not give one label of each parent. Mend it.")
            if not np.isnan(table[codes]).all():
                raise InputError(f"{where} is given twice. Remove one.")
            table[codes] = interchange.numbers(node.name, texts, node.size)
    return np.where(np.isnan(table), default, table)

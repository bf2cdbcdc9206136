"""The one-line notation for graphs: `A -> B; A, B -> C; D`."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence

from ihh_er.base.errors import InputError, quoted

_TOKEN = re.compile(r'(?P<mark>->|→|[,;\n])|[^\S\n]*(?P<quoted>"(?:[^"\\]|\\.)*")[^\S\n]*|.')
_PLAIN = re.compile(r'[^\s,;"→]+( [^\s,;"→]+)*')


def parse(text: str) -> dict[str, list[str]]:
    """Each node's parents, with nodes and parents in order of first mention."""
    parents: dict[str, list[str]] = {}
    for groups in _statements(text):
        if groups == [[""]]:
            continue
        for name in itertools.chain.from_iterable(groups):
            if not name:
                raise InputError(
                    f"The graph {quoted(text)} lacks a name beside an arrow or a comma. "
                    'Write it like "A -> B; A, B -> C".'
                )
            parents.setdefault(name, [])
        for tails, heads in itertools.pairwise(groups):
            for head in heads:
                parents[head] = list(dict.fromkeys(parents[head] + tails))
    return parents


def _statements(text: str) -> list[list[list[str]]]:
    """Statements, each a list of the groups between its arrows, each a list of names."""
    statements: list[list[list[str]]] = [[[]]]
    pieces: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text + "\n"):
        mark = token["mark"]
        if not mark:
            pieces.append(token)
            continue
        statements[-1][-1].append(_name(pieces))
        pieces = []
        if mark in ("->", "→"):
            statements[-1].append([])
        elif mark != ",":
            statements.append([[]])
    return statements


def _name(pieces: list[re.Match[str]]) -> str:
    text = "".join(piece[0] for piece in pieces).strip()
    if len(pieces) == 1 and pieces[0]["quoted"]:
        try:
            return str(json.loads(text))
        except ValueError:
            raise InputError(f"In the graph, double each backslash of {text}.") from None
    if "<-" in text:
        raise InputError(f'In the graph, write {quoted(text)} from parent to child, with "->".')
    return text


def spell(name: str) -> str:
    """`name` as the notation writes it: in quotes if it holds any of the notation's marks."""
    plain = _PLAIN.fullmatch(name) and name.isprintable() and not re.search("->|<-", name)
    return name if plain else json.dumps(name, ensure_ascii=False)


def unparse(parents: Mapping[str, Sequence[str]]) -> str:
    """The text that `parse` reads back to the same families."""
    tails = set(itertools.chain.from_iterable(parents.values()))
    return "; ".join(
        f"{', '.join(map(spell, parents[node]))} -> {spell(node)}" if parents[node] else spell(node)
        for node in parents
        if parents[node] or node not in tails
    )

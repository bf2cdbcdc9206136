"""A spec as the text of a TOML file, with a line for each column."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ihh_er.base.errors import printable
from ihh_er.schema.spec import Spec, plain


def toml_value(value: Any) -> str:
    """JSON's texts and numbers are TOML's, once the one control character it allows is escaped."""
    if isinstance(value, Mapping):
        entries = ", ".join(toml_line(*entry) for entry in value.items())
        return f"{{ {entries} }}" if entries else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_line(key: str, value: Any, *reasons: str) -> str:
    """`key = value`, with any reasons as a comment.

    >>> toml_line("Visit ID", {"kind": "identifier"}, "each row has its own")
    '"Visit ID" = { kind = "identifier" }  # each row has its own'
    """
    comment = printable("; ".join(dict.fromkeys(filter(None, reasons))))
    return f"{toml_key(key)} = {toml_value(value)}  # {comment}".removesuffix("  # ")


def as_toml(spec: Spec) -> str:
    """The text that `read_spec` reads back as this spec."""
    return "\n".join(_lines(spec, "")) + "\n"


def _lines(spec: Spec, section: str) -> Iterator[str]:
    for key, value in plain(spec).items():
        yield toml_line(key, value, spec.reasons.get(key, ""))
    if spec.columns:
        yield f"[{section}columns]"
    for name, rules in spec.columns.items():
        yield toml_line(name, plain(rules), *rules.reasons.values())
    for name, table in spec.tables.items():
        yield f"\n[tables.{toml_key(name)}]"
        yield from _lines(table, f"tables.{toml_key(name)}.")

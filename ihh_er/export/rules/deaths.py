"""The dead do not return. This rule is known beforehand, so a few deaths are evidence enough."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import Field
from ihh_er.export.gate import Gate
from ihh_er.export.rules.evidence import FEW_VALUES
from ihh_er.export.rules.terms import Expression, evaluate, term

_DEATH = re.compile(r"(?i)(?<![a-z])(died|dead|death|deceased|expired?|doa|mortality)(?![a-z])")
_YES = re.compile(r"(?i)y|yes|true|t|1")


def ends_in_death(
    name: str, field: Field, is_last: str, values: Mapping[str, Array], gate: Gate
) -> Iterator[Expression]:
    """For each value that says a person died, if no real row follows one that has it."""
    if field.kind not in ("label", "number") or len(field.labels) > FEW_VALUES:
        return
    is_flag = bool(_DEATH.search(field.heading))
    codes = [
        i for i, x in enumerate(field.labels) if _DEATH.search(x) or (is_flag and _YES.fullmatch(x))
    ]
    if is_flag and not field.labels and np.nanmax(values[name], initial=0) == 1:
        codes = [1]
    for code in codes:
        rule = term("and", term("in", name, code), term("in", is_last, 0))
        if gate.passes(values[name] == code) and not evaluate(rule, values).any():
            yield rule

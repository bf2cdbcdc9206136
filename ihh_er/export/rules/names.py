"""The names of the variables that a field gives rise to, such as its weekday."""

from ihh_er.base.errors import printable

_MARK = "\t"  # no heading has it, while "Arrival (weekday)" may well be one


def part_of(name: str, what: str) -> str:
    return f"{name}{_MARK}{what}"


def field_of(variable: str) -> str:
    return variable.partition(_MARK)[0]


def split(variable: str) -> tuple[str, str]:
    """The inverse of `part_of`. A field itself has "" for its part."""
    name, mark, what = variable.rpartition(_MARK)
    return (name, what) if mark else (variable, "")


def spoken(variable: str) -> str:
    """Returns a variable's name as a person would write it.

    >>> spoken(part_of("Arrival", "weekday"))
    'Arrival (weekday)'
    """
    name, *parts = map(printable, variable.split(_MARK))
    return name + "".join(f" ({part})" for part in parts)

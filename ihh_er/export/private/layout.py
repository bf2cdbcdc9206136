"""The `Layout` of a private stand-in. It comes from the spec, and from no look at the file."""

from collections.abc import Collection, Mapping

from ihh_er.export.contents import Field, Plate
from ihh_er.export.files import Form, Spelling
from ihh_er.export.files.form import Dialect
from ihh_er.export.layout import (
    Identifier,
    Layout,
    Order,
    OutputColumn,
    OutputTable,
    Placeholder,
    Value,
)
from ihh_er.export.layout.keys import unused_name
from ihh_er.export.layout.layout import KeyColumns
from ihh_er.schema.spec import ColumnSpec, Spec


def declared_layout(
    name: str, spec: Spec, fields: Mapping[str, Field], fixed: Collection[str], has_returns: bool
) -> Layout:
    """Returns the layout of one file, with a column for each of the spec's.

    Args:
        spec: Its `unit` is "row", or else the very name of one of its columns.
        fixed: The columns that have one value for each person.
        has_returns: Whether a person may have several rows, and so is a plate.
    """
    people = unused_name(str(spec.unit), {name}) if has_returns else name
    homes = {heading: people if heading in fixed else name for heading in spec.columns}

    def fields_of(plate: str) -> dict[str, Field]:
        return {heading: field for heading, field in fields.items() if homes[heading] == plate}

    def column(position: int, heading: str) -> OutputColumn:
        rules = spec.column(heading)
        if heading in fields:
            return OutputColumn(_spelling(spec, fields[heading]), Value(heading))
        if rules.kind == "text":
            return OutputColumn(Spelling(), Placeholder(homes[heading]))
        return OutputColumn(Spelling(), Identifier(homes[heading], series=position))

    first_times = (x for x, f in fields_of(name).items() if f.kind == "time" and not f.after)
    plates, keys = [Plate(people, None, fields_of(people))], []
    if has_returns:
        plates.append(Plate(name, people, fields_of(name), next(first_times, None)))
        keys.append(KeyColumns(people, ((name, list(homes).index(str(spec.unit))),), False))
    dialect = Dialect(";" if spec.decimal == "," else ",", encoding=spec.encoding or "utf-8")
    form = Form(tuple(homes), f"{name}.csv", dialect)
    columns = tuple(column(*place) for place in enumerate(homes))
    table = OutputTable(name, form, name, columns, Order(together=people))
    return Layout(tuple(plates), people, (table,), tuple(keys))


def _spelling(spec: Spec, field: Field) -> Spelling:
    rules = spec.column(field.heading)
    if field.kind == "number" and rules.declared_labels:
        return Spelling.declared(ColumnSpec(kind="number", step=1))
    return Spelling.declared(rules)

"""What printing an export's model shows, in about one screen."""

from collections.abc import Sequence

from msgspec.structs import replace

from ihh_er.base.errors import counted, listing
from ihh_er.export.layout.layout import Layout

_MOST_LINES = 3  # on hidden labels, one for each column. More columns share one line


def summary(layout: Layout, remarks: Sequence[str], rules: int) -> str:
    """Returns who counts as a person, the tree, what is hidden, and how many rules there are.

    Args:
        remarks: The model's sentences on what protection changed. The last says what it is worth.
    """
    *limits, caveat = remarks
    paragraphs = [f"{layout.person()}\n{layout.tree()}"]
    if hidden := [*_hidden(layout), *limits]:
        paragraphs.append("\n  ".join(["What is hidden or made up:", *hidden]))
    if rules:
        kept = f"The stand-in keeps {counted(rules, 'rule')}"
        paragraphs.append(f"{kept}, which the report and `model.rules()` list.")
    return "\n\n".join([*paragraphs, caveat])


def _hidden(layout: Layout) -> list[str]:
    """Returns the layout's remarks, with one for all hidden labels if many columns have some."""
    hidden = [change.heading for change in layout.changes if change.action == "hidden"]
    if len(hidden) <= _MOST_LINES:
        return layout.remarks()
    others = replace(layout, changes=tuple(x for x in layout.changes if x.action != "hidden"))
    return [*others.remarks(), f"Rare values are hidden in {listing(dict.fromkeys(hidden), 8)}."]

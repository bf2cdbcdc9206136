"""Filling in a page: one HTML file with no scripts, in which all of the user's text is escaped."""

import math
from collections.abc import Callable, Mapping

import jinja2
import numpy as np

from ihh_er.base.progress import progress


def worked_out(steps: Mapping[str, Callable[[], object]]) -> dict[str, object]:
    """Each step's result by its name, under a progress bar."""
    results = {}
    with progress("Checking", len(steps), " checks") as bar:
        for name, step in steps.items():
            results[name] = step()
            bar.update()
    return results


def render(template: str, **parts: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ihh_er.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "number": _number, "along": _along, "top": _top}
    return templates.get_template(template).render(parts)


def _percent(share: float) -> str:
    return "\N{EN DASH}" if math.isnan(share) else f"{share:.1%}"


def _number(value: float, axis: tuple[float, ...]) -> str:
    """With as many decimals as tell values on this axis apart."""
    decimals = max(2 - math.floor(math.log10(min([axis[1] - axis[0], *axis[2:]]))), 0)
    decimals *= not (axis[2:] and value >= 100)
    return f"{value:z,.{decimals}f}" if abs(value) < 1e15 else "unbounded"


def _along(value: float, axis: tuple[float, ...]) -> float:
    """A position from 0 to 100 on (low, high), or on (low, high, unit), which is a log scale."""
    x, low, high = (math.asinh(x / axis[2]) if axis[2:] else x for x in (value, *axis[:2]))
    return round(min(max(float(x - low) / (high - low), 0), 1) * 100, 2)


def _top(differences: list[tuple]) -> float:
    """The end of an axis that holds both sides' shares."""
    return max(math.ceil(np.nanmax([line[1:3] for line in differences]) * 50) / 50, 0.02)

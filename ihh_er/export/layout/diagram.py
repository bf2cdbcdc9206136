"""The plate diagram: a box for each plate, which holds its fields and the plates below it."""

import html
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ihh_er.base.errors import printable
from ihh_er.export.contents import Plate
from ihh_er.graph.svg import HEIGHT, INK, box, box_width, picture

# In pixels: the width at which a row wraps, the gap around shapes, and a caption's height.
_WIDTH, _GAP, _CAPTION = 860, 10, 20
_LONGEST = 40  # characters of a name


class _Shape(NamedTuple):
    """Some SVG, with its top left corner at the origin."""

    svg: str
    width: float
    height: float


def plate_diagram(plates: Sequence[Plate], counts: Mapping[str, str]) -> str:
    """An `<svg>` element. `counts` has the words that follow each plate's name."""

    def drawn(plate: Plate, room: float) -> _Shape:
        room -= 2 * _GAP
        fields = [_node(_shortened(field.heading)) for field in plate.fields.values()]
        children = [drawn(child, room) for child in plates if child.parent == plate.name]
        parts = [_wrapped(shapes, room) for shapes in (fields, children) if shapes]
        caption = ": ".join(filter(None, [_shortened(plate.name), counts.get(plate.name)]))
        return _framed(_wrapped(parts, 0), printable(caption))

    whole = _wrapped([drawn(plate, _WIDTH) for plate in plates if plate.parent is None], _WIDTH)
    return picture("The plates", [whole.svg], -4, whole.width + 8, whole.height + 8)


def _shortened(name: str) -> str:
    return printable(name if len(name) <= _LONGEST else name[: _LONGEST - 3] + "...")


def _node(name: str) -> _Shape:
    return _Shape(box(name, box_width(name) / 2, HEIGHT / 2), box_width(name), HEIGHT)


def _moved(shape: _Shape, x: float, y: float) -> str:
    return f'<g transform="translate({x:.1f} {y:.1f})">{shape.svg}</g>'


def _wrapped(shapes: Sequence[_Shape], room: float) -> _Shape:
    """The shapes from left to right, in rows that fit the room."""
    svg, x, y, width, height = "", 0.0, 0.0, 0.0, 0.0
    for shape in shapes:
        if x and x + shape.width > room:
            x, y = 0, height + _GAP
        svg += _moved(shape, x, y)
        width, height = max(width, x + shape.width), max(height, y + shape.height)
        x += shape.width + _GAP
    return _Shape(svg, width, height)


def _framed(inside: _Shape, caption: str) -> _Shape:
    """With its caption in the bottom right corner, as plates have."""
    width = max(inside.width + 2 * _GAP, box_width(caption))
    height = inside.height + 2 * _GAP + _CAPTION
    frame = (
        f'<rect width="{width:.1f}" height="{height:.1f}" rx="4" fill="none" stroke="{INK}"/>'
        f'<text x="{width - _GAP:.1f}" y="{height - _GAP:.1f}" text-anchor="end" fill="{INK}" '
        f'font-style="italic">{html.escape(caption)}</text>'
    )
    return _Shape(frame + _moved(inside, _GAP, _GAP), width, height)

"""A graph as SVG, in layers from top to bottom, with no layout program."""

import html
import itertools
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

# In pixels: a character's width, a box's height, the gap between boxes and a layer's height.
_CHAR, HEIGHT, _GAP, _LAYER = 7.8, 30, 16, 72
INK, _FILL = "#33475b", "#eef4fa"

# A place in a layer holds a node, or is where the edge (parent, child) crosses that depth.
_Place = str | tuple[str, str, int]


def svg(parents: Mapping[str, Sequence[str]]) -> str:
    """An `<svg>` element for the graph. `parents` lists each node after its parents."""
    depth = _depths(parents)
    routes: list[list[_Place]] = [
        [parent, *((parent, node, d) for d in range(depth[parent] + 1, depth[node])), node]
        for node in parents
        for parent in parents[node]
    ]
    layers: list[list[_Place]] = [[] for _ in range(max(depth.values()) + 1)]
    for place in dict.fromkeys(itertools.chain(parents, *routes)):
        layers[depth[place] if isinstance(place, str) else place[2]].append(place)
    x = _spread(layers, routes)
    y = {place: d * _LAYER + HEIGHT / 2 for d, layer in enumerate(layers) for place in layer}

    left = min(x[place] - _width(place) / 2 for place in x) - 4
    width = max(x[place] + _width(place) / 2 for place in x) + 4 - left
    height = (len(layers) - 1) * _LAYER + HEIGHT + 8
    shapes = [_arrow(route, x, y) for route in routes] + [box(n, x[n], y[n]) for n in parents]
    return picture("The graph", shapes, left, width, height)


def picture(title: str, shapes: Iterable[str], left: float, width: float, height: float) -> str:
    """The `<svg>` element around some shapes, with a margin above them."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{title}" '
        f'width="{width:.0f}" height="{height}" viewBox="{left:.0f} -4 {width:.0f} {height}" '
        f'font-family="sans-serif" font-size="13" style="background:#fff">{"".join(shapes)}</svg>'
    )


def _depths(parents: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Each node one layer under its lowest parent, and each root just over its highest child."""
    depth: dict[str, int] = {}
    for node in parents:
        depth[node] = max((depth[parent] + 1 for parent in parents[node]), default=0)
    for root in [node for node in parents if not parents[node]]:
        depth[root] = min((depth[n] - 1 for n in parents if root in parents[n]), default=0)
    return depth


def _spread(layers: list[list[_Place]], routes: list[list[_Place]]) -> dict[_Place, float]:
    """Horizontal centres, by sweeps that pull each place toward its neighbours' mean."""
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in itertools.chain.from_iterable(map(itertools.pairwise, routes)):
        above[lower].append(upper)
        below[upper].append(lower)
    x = {place: 0.0 for layer in layers for place in layer}
    for sweep, neighbours in [(layers, above), (layers[::-1], below)] * 4 + [(layers, above)]:
        for layer in sweep:
            wish = {p: statistics.fmean(x[n] for n in neighbours[p] or [p]) for p in layer}
            layer.sort(key=wish.__getitem__)
            edge = 0.0
            for place in layer:
                x[place] = edge + _width(place) / 2
                edge += _width(place) + _GAP
            shift = statistics.fmean(wish[place] - x[place] for place in layer)
            for place in layer:
                x[place] += shift
    return x


def _width(place: _Place) -> float:
    return box_width(place) if isinstance(place, str) else 0


def box_width(node: str) -> float:
    return 20 + _CHAR * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in node)


def box(node: str, x: float, y: float) -> str:
    """A node, with its centre at that point."""
    return (
        f'<rect x="{x - _width(node) / 2:.1f}" y="{y - HEIGHT / 2}" width="{_width(node):.1f}" '
        f'height="{HEIGHT}" rx="8" fill="{_FILL}" stroke="{INK}"/>'
        f'<text x="{x:.1f}" y="{y + 4.5}" text-anchor="middle" fill="#14202b">'
        f"{html.escape(node)}</text>"
    )


def _arrow(route: list[_Place], x: dict[_Place, float], y: dict[_Place, float]) -> str:
    # Each end leans toward the other, so that the arrows into one node stay apart.
    xs = [x[place] for place in route]
    for end, towards in ((0, 1), (-1, -2)):
        room = _width(route[end]) / 2 - 10
        lean = x[route[towards]] - x[route[end]]
        xs[end] += room * lean / (abs(lean) + 2 * room)
    path, top = f"M{xs[0]:.1f} {y[route[0]] + HEIGHT / 2}", 0.0
    for (x0, x1), place in zip(itertools.pairwise(xs), route[1:], strict=True):
        top = y[place] - HEIGHT / 2
        bend = top - (_LAYER - HEIGHT) / 2 - 3
        path += f"C{x0:.1f} {bend} {x1:.1f} {bend} {x1:.1f} {top - 6}"
        if not isinstance(place, str):
            path += f"v{HEIGHT + 6}"
    return (
        f'<path d="{path}" fill="none" stroke="{INK}"/>'
        f'<path d="M{xs[-1]:.1f} {top}l-4 -8h8z" fill="{INK}"/>'
    )

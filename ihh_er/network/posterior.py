"""A network's parameters as NumPyro sites, and `with_posterior`, which takes draws of them back."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.families.protocol import Family
from ihh_er.network.network import Network, check_network

_FEWEST_DRAWS = 100  # with fewer, a 95% interval would be too narrow
_ALIKE = 0.85  # difflib's ratio, from which a site looks like a misspelling; set by hand


def with_posterior(net: Network, draws: Mapping[str, Any]) -> Network:
    """The network with these posterior draws as its parameters, for `query` and the other verbs.

    Estimates, samples and scores use the mean of the draws. Intervals put each draw through the
    question, so they keep the correlations between parameters. A column that has no site in
    `draws` keeps the uncertainty that it had.

    Args:
        draws: By site, as `mcmc.get_samples()` or `guide.sample_posterior` gives them for
            `numpyro_model(net)`: 100 or more, on the first axis. Other sites are ignored.
    """
    check_network(net)
    if net.privacy:
        raise InputError(
            "A private network cannot take draws, since its guarantee would not cover them. "
            "Pass a network from `fit` or `from_tables`."
        )
    if not isinstance(draws, Mapping):
        raise InputError(
            f"`draws` is a dict such as `mcmc.get_samples()`, not a {type(draws).__name__}."
        )
    arrays = {
        name: _checked(net.nodes[name], net.families[name], parameters)
        for name, parameters in by_column(net, draws).items()
    }
    _check_numbers(net, {len(values) for column in arrays.values() for values in column.values()})
    drawn = {name: net.families[name].with_draws(net.nodes[name], arrays[name]) for name in arrays}
    uncertainty = net.uncertainty.with_draws_of(drawn)
    return replace(net, families={**net.families, **drawn}, uncertainty=uncertainty)


def _sites_of(net: Network) -> dict[str, dict[str, str]]:
    """For each column, the site of each of its parameters."""
    return {
        name: {x: node.site(x) for x in net.families[name].parameter_shapes(node)}
        for name, node in net.nodes.items()
    }


def all_sites(net: Network) -> list[str]:
    return [site for sites in _sites_of(net).values() for site in sites.values()]


def by_column(net: Network, values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The parameters among `values`, by column. A column has all of its own, or is left out.

    Other sites are ignored, unless one looks meant for a column that is left out.
    """
    known = {*(node.site() for node in net.nodes.values()), *all_sites(net)}
    unknown, given = [key for key in map(str, values) if key not in known], {}
    for name, sites in _sites_of(net).items():
        missing = [site for site in sites.values() if site not in values]
        if sites and not missing:
            given[name] = {parameter: values[site] for parameter, site in sites.items()}
        meant = [site for site in sites.values() if site in values]
        meant += _lookalikes(net.nodes[name], missing, unknown)
        if missing and meant:
            raise InputError(
                f"There is a site {quoted(meant[0])}, but {quoted(name)} needs "
                f"{listing(missing)}. Give all of a column's parameters, or none."
            )
    return given


def _lookalikes(node: Node, missing: list[str], unknown: list[str]) -> Iterator[str]:
    """The unknown sites that seem meant for this column."""
    yield from (site for site in unknown if site.startswith(f"{node.site()}."))
    for site in missing:
        yield from difflib.get_close_matches(site, unknown, 1, _ALIKE)


def _checked(node: Node, family: Family, draws: Mapping[str, Any]) -> dict[str, Array]:
    """One column's draws as float64 copies, each of its parameter's shape."""
    arrays = {}
    for parameter, shape in family.parameter_shapes(node).items():
        site = quoted(node.site(parameter))
        try:
            arrays[parameter] = values = np.array(draws[parameter], float)
        except (TypeError, ValueError):
            raise InputError(f"The draws of {site} must be one array of numbers.") from None
        if not values.ndim or values.shape[1:] != shape:
            raise InputError(
                f"{site} has the shape {values.shape}, and needs "
                f"({', '.join(['draws', *map(str, shape)])}). Join any chains, and take one member "
                "of any plate."
            )
        if values.size > MAX_TABLE_CELLS:
            raise InputError(
                f"The draws of {site} hold {values.size:,} numbers, and the limit is "
                f"{MAX_TABLE_CELLS:,}. Keep fewer draws."
            )
    return arrays


def _check_numbers(net: Network, numbers_of_draws: set[int]) -> None:
    if not numbers_of_draws:
        raise InputError(
            "The draws have none of this network's parameters, which are "
            f"{listing(all_sites(net))}. `numpyro_model(net, priors=True)` has them."
        )
    if len(numbers_of_draws) > 1 or min(numbers_of_draws) < _FEWEST_DRAWS:
        raise InputError(
            f"Every site needs the same number of draws, {_FEWEST_DRAWS} or more, and these have "
            f"{listing(sorted(numbers_of_draws))}."
        )

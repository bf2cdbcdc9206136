"""Which keys of a spec each verb applies. It refuses the others, so that none is passed over."""

from typing import Literal

from ihh_er.base.errors import InputError, quoted
from ihh_er.schema.spec import Spec, SpecLike, plain, read_spec

Verb = Literal["fit", "learn", "release", "release --learn", "synthesize", "synthesize --epsilon"]

_FITS = ("fit", "learn")
_RELEASES = ("release", "release --learn", "synthesize --epsilon")
_LAYOUT = "parts skip key unique parent order lookup public references made_of day hierarchy"
# A key that is not here, such as `missing`, is for every verb.
_VERBS = {
    "guessed exact": (*_FITS, "synthesize"),
    "graph": ("fit", "release"),
    "roots": ("fit",),
    "count weight conditional": _FITS,
    "tiers require forbid": (*_FITS, "release", "release --learn"),
    "max_rows budget": _RELEASES,
    "min_people never after fixed": (*_RELEASES, "synthesize"),
    f"tables schema where {_LAYOUT}": ("synthesize",),
    "max_parents blanks from aliases groups bins weekday_of hour_of month_of minutes_between "
    "days_between years_between": (*_FITS, *_RELEASES),
}
_VERBS_OF_KEY = {key: verbs for keys, verbs in _VERBS.items() for key in keys.split()}
_REMEDIES = {
    "guessed": "It came from the rows, and would give them away. Write a spec from a code book "
    "instead: `ihh-er inspect --template` starts one.",
    "budget": "The result would have no guarantee. Use `release` or `release_export` (on the "
    "command line, add --epsilon), or a spec with no `budget`.",
    "count": "Pass the rows themselves, so that each person can be protected.",
    "graph": "It chooses its own. Remove `graph`, or for a network rename it `require`.",
    "tables": "It takes one table, or several parts of one, and not linked files.",
}


def spec_for(verb: Verb, spec: SpecLike, **arguments: object) -> Spec:
    """Reads a spec, puts a function's arguments in it, and refuses a key that the verb cannot use.

    The layout in a guessed spec only describes the file, so a network may do without it.
    """
    rules = read_spec(spec).but(**arguments)
    allowed = [*_LAYOUT.split(), "fixed"] if rules.guessed else []
    for table in (rules, *rules.tables.values()):
        places = {"The spec": [*plain(table), *(["tables"] if table.tables else [])]}
        places |= {f"Column {quoted(name)}": [*plain(x)] for name, x in table.columns.items()}
        for place, key in ((x, key) for x in places for key in places[x]):
            if key not in allowed and verb not in (verbs := _VERBS_OF_KEY.get(key, (verb,))):
                remedy = _REMEDIES.get(key, f"It is for `{'`, `'.join(verbs)}`. Remove it.")
                raise InputError(f"{place} has `{key}`, which `{verb}` does not take. {remedy}")
    return rules

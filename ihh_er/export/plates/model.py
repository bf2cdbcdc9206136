"""The model of all plates, and drawing from it: people first, and then what belongs to them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.base.errors import InputError, listing, printable
from ihh_er.base.limits import MAX_COUNTED_ROWS
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.plates.program import Program
from ihh_er.export.plates.rows import FEWEST_PEOPLE, joined, only, people_of
from ihh_er.export.plates.turns import Context
from ihh_er.export.rules.names import part_of, spoken
from ihh_er.export.rules.terms import Expression, evaluate, matches_any
from ihh_er.export.rules.wording import Rule, always_equal, blank_together, never

_BLOCK_CELLS = 1 << 22  # of all variables in a block of people: 32 MB
_SPARE = 0.02  # more people than are wanted, in place of any who break a rule
# Histories take their time in steps, however few people are drawn. So they get more spares.
_LONG_HISTORY, _MORE_SPARE = 5, 100  # rows of the average person, and people at most
_CHOICE = 4  # times as many, where the spare ones were too few
_LEAST_KEPT, _FEWEST_TRIED = 0.01, 1_000  # people, before rules are taken to be impossible
_NO_GUARANTEE = (
    "This hides what is rare, but it is no guarantee of privacy. Only a private release is one: "
    "see --epsilon."
)


class PlateModel(Struct, frozen=True, eq=False, omit_defaults=True):
    """One plate's model: `count` draws each parent's number of rows, and `rows` their fields.

    Attributes:
        size: The real rows.
        is_single: Whether a parent has one row at most. Its sequence is then its parent's.
        endings: The time of each ending, such as a death, which the rows of later plates inherit.
    """

    size: int
    count: Program | None
    is_single: bool
    rows: Program
    endings: dict[str, Expression] = {}

    def __post_init__(self) -> None:
        least = max(self.count.steps[0].high, 0) if self.count else 1
        if not least <= self.size <= MAX_COUNTED_ROWS:
            raise ValueError(f"a plate's size is from {least:,.0f} to {MAX_COUNTED_ROWS:,}")

    def allows_no_rows(self, parents: Rows) -> Array:
        """Marks the parents that could have none of these rows, whatever their flags say."""
        assert self.count
        (step,) = self.count.steps
        values = parents | {step.name: np.zeros_like(parents[step.name])}
        is_free = step.low <= 0 and not (step.is_computed or self.is_single)
        return np.full(len(values[step.name]), is_free) & ~matches_any(step.rules, values)


class Inherited:
    """The variables of the rows so far, which the rows of later plates inherit."""

    def __init__(self) -> None:
        self.variables: dict[str, Rows] = {}
        self._contexts: dict[str, Context] = {}
        self._parents: dict[str, tuple[str, Array]] = {}

    def of_parents(self, plate: Plate) -> Context:
        """Returns the context in which the plate's counts are drawn, one for each parent."""
        assert plate.parent
        return self._contexts[plate.parent]._replace(inherited=self.variables[plate.parent])

    def _size(self, plate: str) -> int:
        return len(self._contexts[plate].people)

    def count(self, plate: Plate, parent: Array) -> Rows:
        """Counts each parent's real rows, and returns that as a new variable of the parent."""
        if not plate.parent:
            return {}
        counts = np.bincount(parent, minlength=self._size(plate.parent)).astype(float)
        self.variables[plate.parent][count_name(plate)] = counts
        return {count_name(plate): counts}

    def context(self, plate: Plate, parent: Array, is_single: bool) -> Context:
        if not plate.parent:
            return Context({}, parent, parent)
        _, sequences, people = self._contexts[plate.parent]
        inherited = take(self.variables[plate.parent], parent)
        return Context(inherited, sequences[parent] if is_single else parent, people[parent])

    def add(
        self, plate: Plate, parent: Array, context: Context, shown: Rows, model: PlateModel
    ) -> None:
        """Records a plate's variables, and gives each parent the fields of its first row."""
        self.variables[plate.name], self._contexts[plate.name] = context.inherited | shown, context
        if plate.parent:
            owners, first = np.unique(parent, return_index=True)
            for name in plate.fields:
                values = np.full(self._size(plate.parent), np.nan)
                values[owners] = shown[name][first]
                self.variables[plate.parent][name] = values
            self._parents[plate.name] = plate.parent, parent
        for name, time in model.endings.items():
            self._pass_up(plate.name, name, evaluate(time, shown))

    def observe(self, plate: Plate, rows: PlateRows, model: PlateModel) -> Rows:
        """Records a plate's real rows, and returns every variable that its steps derive."""
        self.count(plate, rows.parent)
        context = self.context(plate, rows.parent, model.is_single)
        known = model.rows.observe(context, rows.values, {}).values
        self.add(plate, rows.parent, context, {x: known[x] for x in model.rows.shown}, model)
        return known

    def _pass_up(self, plate: str, name: str, times: Array) -> None:
        """Gives each of the plate's ancestors the earliest of its rows' times."""
        if plate in self._parents:
            above, parent = self._parents[plate]
            self.variables[above][name] = earliest = np.full(self._size(above), np.nan)
            np.fmin.at(earliest, parent, times)
            self._pass_up(above, name, earliest)


def count_name(plate: Plate) -> str:
    return part_of(plate.name, "rows")


class Plates(Struct, frozen=True, eq=False, tag="plates"):
    """A model for each plate, by its name.

    Attributes:
        beyond: Above 0 for each field in which some real value is beyond its limits.
        cut_rows: Above 0 for each plate in which some real parent has more rows than its limit.
        blanked: The fields that are blank, since too few people have a value.
    """

    models: dict[str, PlateModel]
    min_people: int
    beyond: dict[str, int]
    cut_rows: dict[str, int]
    blanked: tuple[str, ...] = ()

    def sizes(self, people: str, n: int | None) -> dict[str, int]:
        """Returns each plate's expected rows for `n` people, or for as many as the real ones."""
        scale = 1 if n is None else n / self.models[people].size
        return {name: round(scale * model.size) for name, model in self.models.items()}

    def blocks(
        self, plates: Sequence[Plate], sizes: Mapping[str, int], rng: np.random.Generator
    ) -> Iterator[Contents]:
        """Draws blocks of people, until the top plates have exactly `sizes` rows."""
        cells = sum(sizes[name] * (3 * len(x.rows.steps) + 1) for name, x in self.models.items())
        people = max(sizes[x.name] for x in plates if not x.parent)
        # Long histories take their time in steps, so a block of a few people is no quicker.
        blocks = min(cells // _BLOCK_CELLS + 1, max(people // FEWEST_PEOPLE, 1))
        for i in range(blocks):
            tops = {x.name: (sizes[x.name] + i) // blocks for x in plates if not x.parent}
            with one_blas_thread():
                block = self._block(plates, tops, rng)
            yield block

    def variables(self, plates: Sequence[Plate], contents: Contents) -> dict[str, Rows]:
        """Returns, for each plate, every variable that its steps derive from these rows."""
        family = Inherited()
        return {x.name: family.observe(x, contents[x.name], self.models[x.name]) for x in plates}

    def log_probs(self, plates: Sequence[Plate], contents: Contents, top: str) -> Rows:
        """Returns the log-probability of each field and count, for each row of the plate `top`.

        That is the total over all that belongs to the row, such as a person's visits.
        """
        family, totals, people = Inherited(), dict[str, Array](), people_of(plates, contents)
        is_under = {None: False} | dict[str | None, bool]()

        def add(plate: str, log_probs: Rows) -> None:
            for name, of_rows in log_probs.items():
                totals[name] = np.bincount(people[plate], of_rows, len(people[top]))

        for plate in plates:
            is_under[plate.name] = plate.name == top or is_under[plate.parent]
            if not is_under[plate.name]:
                continue
            model, (values, parent) = self.models[plate.name], contents[plate.name]
            if model.count and plate.parent:
                counts = family.count(plate, parent)
                add(plate.parent, model.count.log_probs(family.of_parents(plate), counts)[1])
            context = family.context(plate, parent, model.is_single)
            shown, log_probs = model.rows.log_probs(context, values)
            family.add(plate, parent, context, shown, model)
            add(plate.name, log_probs)
        return totals

    def rules(self, plates: Sequence[Plate]) -> list[Rule]:
        fields = {name: field for plate in plates for name, field in plate.fields.items()}
        rules = list[Rule]()
        for plate in plates:
            steps = self.models[plate.name].rows.steps
            for step in steps:
                if panel := [other.name for other in steps if other.blank_with == step.name]:
                    rules.append(blank_together(plate.name, [step.name, *panel]))
                exact = (source.expression for source in step.sources if source.is_exact)
                rules += [always_equal(plate.name, step.name, x, fields) for x in exact]
                rules += [never(plate.name, rule, fields) for rule in step.rules]
        return rules

    def factorization(self, plates: Sequence[Plate]) -> str:
        lines, depths = list[str](), {None: -1} | dict[str | None, int]()
        for plate in plates:
            model = self.models[plate.name]
            depths[plate.name] = depths[plate.parent] + 1
            indent = "    " * depths[plate.name]
            lines += [indent + x for x in (model.count.factors() if model.count else [])]
            lines.append(f"{indent}for each row of {spoken(plate.name)}:")
            lines += [f"{indent}    {x}" for x in model.rows.factors()]
        return "\n".join(map(printable, lines))

    def remarks(self, plates: Sequence[Plate]) -> list[str]:
        """Returns sentences on what protection changed. The last says what it is worth."""
        if self.min_people == 1:
            return ["Protection is off: rare labels and extreme values are the real ones."]
        reach = f"what at least {self.min_people} people reach"
        lists = {
            f"Long histories are cut to {reach}, in": [x for x, n in self.cut_rows.items() if n],
            f"Extreme values are limited to {reach}, in": [x for x, n in self.beyond.items() if n],
            "Too few people have a value to hide among, so every cell is blank in": self.blanked,
        }
        remarks = [f"{words} {listing(names, 12)}." for words, names in lists.items() if names]
        return [*remarks, _NO_GUARANTEE]

    def _block(
        self, plates: Sequence[Plate], wanted: Mapping[str, int], rng: np.random.Generator
    ) -> Contents:
        """A person who breaks a rule after every try is left out, and another is drawn.

        Those with many rows break one more often. So the spare people who take their places are the
        ones whose numbers of rows are nearest to theirs.
        """
        parts, left, tried, share = list[Contents](), dict(wanted), 0, 1 - _SPARE
        lost, real = dict[str, Array](), [x.size for x in self.models.values()]
        more = _MORE_SPARE if max(real) > _LONG_HISTORY * real[0] else 0
        while not parts or any(left.values()):
            tops = {
                name: int(np.ceil(n / share)) + min(n // 3 + 10, more) for name, n in left.items()
            }
            contents, is_sound, sizes = self._attempt(plates, tops, rng)
            is_kept = {}
            for name, n in left.items():
                is_first = np.arange(tops[name]) < (0 if parts else n)
                lost.setdefault(name, sizes[name][is_first & ~is_sound[name]])
                is_spare = _picked(is_sound[name] & ~is_first, sizes[name], lost[name])
                is_kept[name] = is_spare | (is_first & is_sound[name])
                lost[name], left[name] = lost[name][is_spare.sum() :], n - int(is_kept[name].sum())
            parts.append(only(plates, contents, is_kept))
            tried, kept = tried + sum(tops.values()), sum(wanted.values()) - sum(left.values())
            if tried > _FEWEST_TRIED and kept < _LEAST_KEPT * tried and any(left.values()):
                raise InputError(
                    "Hardly any row that the model draws keeps all of its rules. Check that the "
                    "spec's `never` and `after` hold in the real rows."
                )
            share = max(kept / max(tried, 1) / _CHOICE, _LEAST_KEPT)
        return joined(plates, parts)

    def _attempt(
        self, plates: Sequence[Plate], tops: Mapping[str, int], rng: np.random.Generator
    ) -> tuple[Contents, dict[str, Array], dict[str, Array]]:
        """Draws people, and says whether each keeps the rules in all their rows, and their size.

        That is the sum of their counts of rows, each as a share of its limit.
        """
        family, contents, is_broken = Inherited(), {}, dict[str, Array]()
        for plate in plates:
            model, parent = self.models[plate.name], np.arange(tops.get(plate.name, 0))
            is_optional = np.zeros(len(parent), bool)
            if model.count and plate.parent:
                parents = family.of_parents(plate)
                drawn, is_miscounted, _ = model.count.draw(parents, rng, parents.people < 0)
                is_broken[plate.parent] |= is_miscounted
                family.variables[plate.parent] |= drawn
                counts = np.where(is_broken[plate.parent], 0, drawn[count_name(plate)])
                parent = np.arange(len(counts)).repeat(counts.astype(int))
                is_optional = model.allows_no_rows(family.variables[plate.parent])[parent]
            context = family.context(plate, parent, model.is_single)
            shown, is_broken[plate.name], is_dropped = model.rows.draw(context, rng, is_optional)
            if plate.parent:
                is_broken[plate.parent][parent[is_broken[plate.name]]] = True
            if is_dropped.any():
                shown, parent = take(shown, ~is_dropped), parent[~is_dropped]
                is_broken[plate.name] = is_broken[plate.name][~is_dropped]
                family.count(plate, parent)
                context = family.context(plate, parent, model.is_single)
            family.add(plate, parent, context, shown, model)
            contents[plate.name] = PlateRows({name: shown[name] for name in plate.fields}, parent)
        for plate in reversed(plates):
            if plate.parent:
                is_broken[plate.parent][contents[plate.name].parent[is_broken[plate.name]]] = True
        sizes = {name: np.zeros(size) for name, size in tops.items()}
        for plate in plates:
            if (count := self.models[plate.name].count) and plate.parent and plate.parent in tops:
                counts = family.variables[plate.parent][count_name(plate)]
                sizes[plate.parent] += counts / max(count.steps[0].high, 1)
        return contents, {name: ~is_broken[name] for name in tops}, sizes


def _picked(is_sound: Array, sizes: Array, like: Array) -> Array:
    """Marks the sound people who are nearest in size to some that were lost, one for each."""
    if is_sound.sum() <= (wanted := len(like)):
        return is_sound
    sound = np.flatnonzero(is_sound)
    sound = sound[np.argsort(sizes[sound], kind="stable")]
    turn = np.arange(wanted)
    nearest = sizes[sound].searchsorted(np.sort(like))
    places = np.minimum(np.maximum.accumulate(nearest - turn), len(sound) - wanted) + turn
    return np.isin(np.arange(len(sizes)), sound[places])

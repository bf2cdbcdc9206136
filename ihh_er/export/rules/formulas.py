"""Finding the formula that gives a number from others: a sum, a product of powers, or a logarithm.

Forward selection picks the inputs, on the values or on their logarithms. Least absolute deviations
then fits them, which a minority of rows that break the formula cannot move. If that leaves little
over, the coefficients are rounded to the simplest ones that give the recorded values.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, subsample, take
from ihh_er.export.rules.evidence import (
    ENOUGH_EXPECTED,
    FEW_VALUES,
    is_off_mode,
    typing_errors,
)
from ihh_er.export.rules.terms import Expression, are_equal, evaluate, names_in, term

# Bounds on the work.
_ROWS, _MORE_ROWS, _MOST_INPUTS, _REWEIGHTINGS = 600, 4_000, 24, 12
_SETTLED = 0.01  # change in the median error. On the way to an exact formula it falls by far more
_LEAST_GAIN = 0.03  # of the variance that is left; one of 24 equal items of a sum gains 0.04
_CLOSE = 0.3  # of the number's own spread; a regression on its states follows a looser link well
_TRIMMED = 0.002  # of the rows at each end, which are left out lest one error decide the inputs
_FEWEST_ROUNDED = 12  # values
# Between units of time, weight and length, which a fit to rounded values could only come near to.
_CONVERSIONS = (60, 3600, 86_400, 1440, 24, 7, 12, 365.25, 365, 30.4375, 100, 1000, 2.54, 2.20462)
_TOLERANCES = (3e-2, 3e-3, 3e-4, 3e-5, 1e-7)  # relative, in rounding a coefficient


class Formula(NamedTuple):
    """An expression for a number. It is exact if all rows but typing errors have its value.

    Attributes:
        left_over: Its median error, as a share of the median distance from the number's median.
    """

    expression: Expression
    is_exact: bool
    left_over: float


class _Fit(NamedTuple):
    inputs: list[Expression]
    weights: Array
    constant: float
    is_product: bool  # then the weights are powers


class _Cells(NamedTuple):
    """The inputs in the shape (inputs, rows), and the same less their means, with 0 for a blank."""

    values: Array
    centred: Array
    squares: Array

    @classmethod
    def of(cls, x: Array) -> "_Cells":
        is_recorded = ~np.isnan(x)
        centred = np.where(is_recorded, x, 0)
        centred -= (centred.sum(1) / is_recorded.sum(1).clip(1))[:, None]
        centred *= is_recorded
        return cls(x, centred, centred**2)


class FormulaSearch:
    """The search for formulas whose inputs are some expressions over one set of rows."""

    def __init__(self, values: Mapping[str, Array], inputs: Sequence[Expression]) -> None:
        self._values, self._inputs = values, list(inputs)
        self._names = list(map(names_in, inputs))
        self._logarithms: list[Expression] = [term("logarithm", part) for part in inputs]
        self._cells = functools.lru_cache(4)(functools.partial(_cells_in, values, self._inputs))

    def best(self, target: Array, step: float, barred: set[str]) -> Formula | None:
        """Finds a formula for numbers on a grid of `step`, which uses no barred variable.

        One that gives most rows but not all may lack a rare input, which more rows could show.
        """
        formula = self._best_in(_ROWS, target, step, barred)
        if formula and not (formula.is_exact or formula.left_over) and len(target) > _ROWS:
            return self._best_in(_MORE_ROWS, target, step, barred) or formula
        return formula

    def _best_in(self, size: int, target: Array, step: float, barred: set[str]) -> Formula | None:
        is_recorded = ~np.isnan(target)
        allowed = np.array([not names & barred for names in self._names])
        if not allowed.any() or is_recorded.sum() < 2 * ENOUGH_EXPECTED:
            return None
        rows = subsample(len(target), size)  # most numbers share these, and so their inputs' cells
        if is_recorded[rows].sum() < min(is_recorded.sum(), size) / 3:
            rows = subsample(is_recorded, size)
        (x, logs), y = self._cells(rows.tobytes()), _without_outliers(target[None, rows])[0]
        rows = rows[is_recorded[rows]]
        fits = [
            _fit(self._inputs, x, y, allowed),
            _fit(self._inputs, logs, _log(y), allowed, is_product=True),
            _fit(self._logarithms, logs, y, allowed, most=1),
        ]
        used = (name for fit in fits if fit for x in fit.inputs for name in names_in(x))
        sample = {name: self._values[name][rows] for name in used}
        judged = [_judged(fit, sample, target[rows], step) for fit in fits if fit]
        _, expression = max(filter(None, judged), key=lambda pair: pair[0], default=(0, None))
        if not expression:
            return None
        left_over, spread = _errors(expression, sample, target[rows])
        return Formula(expression, self._is_exact(expression, target, step), left_over / spread)

    def _is_exact(self, expression: Expression, target: Array, step: float) -> bool:
        has_both = ~np.isnan(evaluate(expression, self._values) + target)
        is_hit = _hits(expression, self._values, target, step)[has_both]
        evidence = np.count_nonzero(is_hit & is_off_mode(target[has_both]))
        errors, inputs = np.count_nonzero(~is_hit), len(names_in(expression))
        is_supported = evidence >= ENOUGH_EXPECTED * (1 + errors) + 2 * inputs
        return bool(is_supported and errors <= typing_errors(len(is_hit)))


def _cells_in(
    values: Mapping[str, Array], inputs: Sequence[Expression], rows: bytes
) -> tuple[_Cells, _Cells]:
    """Returns the inputs and their logarithms, with their outliers blank."""
    used = frozenset().union(*map(names_in, inputs))
    sample = take({name: values[name] for name in used}, np.frombuffer(rows, int))
    cells = _without_outliers(np.array([evaluate(x, sample) for x in inputs], float))
    return _Cells.of(cells), _Cells.of(_log(cells))


def _log(values: Array) -> Array:
    return np.log(values, out=np.full(values.shape, np.nan), where=values > 0)


def _without_outliers(cells: Array) -> Array:
    in_order, recorded = np.sort(cells, axis=1), np.count_nonzero(~np.isnan(cells), axis=1)
    trimmed = np.ceil(_TRIMMED * recorded).astype(int).clip(max=cells.shape[1] - 1)
    ends = np.take_along_axis(in_order, np.column_stack([trimmed, recorded - 1 - trimmed]), 1)
    cells = cells.copy()
    cells[(cells < ends[:, :1]) | (cells > ends[:, 1:])] = np.nan
    return cells


def _fit(
    inputs: Sequence[Expression],
    x: _Cells,
    y: Array,
    allowed: Array,
    is_product: bool = False,
    most: int = _MOST_INPUTS,
) -> _Fit | None:
    has_enough = np.count_nonzero(~np.isnan(y)) >= 2 * ENOUGH_EXPECTED
    chosen = _forward_selection(x, y, allowed, most) if has_enough else []
    while chosen:
        is_complete = ~np.isnan(x.values[chosen].sum(0) + y)
        cells, target = x.values[chosen][:, is_complete], y[is_complete]
        if len(target) < ENOUGH_EXPECTED + 3 * len(chosen) or not cells.std(1).all():
            return None
        weights, constant = _least_deviations(cells, target)
        left_over = np.median(np.abs(target - weights @ cells - constant))
        matters = np.abs(weights) * cells.std(1) > max(left_over / 2, 1e-4 * target.std())
        if matters.all():
            constant = np.exp(np.clip(constant, -200, 200)) if is_product else constant
            return _Fit([inputs[i] for i in chosen], weights, float(constant), is_product)
        chosen = [i for i, does_matter in zip(chosen, matters, strict=True) if does_matter]
    return None


def _forward_selection(x: _Cells, y: Array, allowed: Array, most: int) -> list[int]:
    """Selects inputs by least squares, or none if half the variance is left. Blanks are means.

    It keeps an orthonormal basis of the constant and the chosen inputs, and the sum of squares of
    each input that lies outside it.
    """
    is_used = 1.0 - np.isnan(y)
    basis, squares = (is_used / np.sqrt(is_used.sum()))[None], x.squares @ is_used
    sizes, least = squares - (x.centred @ basis[0]) ** 2, 1e-12 * squares + 1e-300
    y = np.nan_to_num(y - np.nanmean(y))
    whole, chosen = y @ y, list[int]()
    while len(chosen) < most and y @ y > 1e-20 * whole:
        gains = allowed * (sizes > least) * (x.centred @ y) ** 2 / np.maximum(sizes, least)
        best = int(np.argmax(gains >= (1 - 1e-9) * gains.max()))
        if gains[best] < max(_LEAST_GAIN, ENOUGH_EXPECTED / is_used.sum()) * (y @ y):
            break
        chosen.append(best)
        direction = x.centred[best] * is_used - (basis @ x.centred[best]) @ basis
        direction /= np.linalg.norm(direction)
        basis, y = np.vstack([basis, direction]), y - (y @ direction) * direction
        sizes -= (x.centred @ direction) ** 2
    return sorted(chosen) if y @ y < whole / 2 else []


def _least_deviations(x: Array, y: Array) -> tuple[Array, float]:
    """Returns the weights and the constant, by iteratively reweighted least squares."""
    centre, scale = x.mean(1), x.std(1)
    design, weights = np.vstack([(x - centre[:, None]) / scale[:, None], np.ones(len(y))]), 1.0
    least, middle, before = 1e-12 * y.std() + 1e-300, len(y) // 2, np.inf
    for _ in range(_REWEIGHTINGS):
        weighted = design * weights
        solution = np.linalg.lstsq(weighted @ design.T, weighted @ y, rcond=None)[0]
        errors = np.abs(y - solution @ design)
        typical = np.partition(errors, middle)[middle] + least
        if abs(typical - before) < _SETTLED * typical:
            break
        weights, before = 1 / (errors + typical / 2), typical
    slopes = solution[:-1] / scale
    return slopes, float(solution[-1] - slopes @ centre)


def _judged(
    fit: _Fit, sample: Mapping[str, Array], y: Array, step: float
) -> tuple[tuple[float, float], Expression] | None:
    """Returns the share of rows that a fit gives and how close it comes, and its expression."""
    plain = _expression(fit, fit.weights, fit.constant)
    is_given = ~np.isnan(evaluate(plain, sample) + y)
    if not is_given.any():
        return None
    left_over, spread = _errors(plain, sample, y)
    closeness = 1 - left_over / spread
    values = len(np.unique(y))
    has_many_values = values > FEW_VALUES
    # A few values can be had from almost anything by rounding, so those must be a plain sum.
    if left_over <= max(step, 1e-3 * spread) and (values > _FEWEST_ROUNDED or _is_plain_sum(fit)):
        counted = is_given & is_off_mode(y)
        candidates = _rounded(fit, step if values > _FEWEST_ROUNDED else 0)
        shares = dict[Expression, float]()
        for x in (x for x in candidates if counted.any() and x not in shares):
            shares[x] = _hits(x, sample, y, step)[counted].mean()
            if round(shares[x], 2) == 1:
                break
        best = max(shares, key=lambda x: round(shares[x], 2), default=plain)
        if shares and shares[best] >= (0.5 if has_many_values else 0.98):
            on_grid = term("round", best, step) if step and values <= _FEWEST_ROUNDED else best
            return (round(shares[best], 2), -float(fit.is_product)), on_grid
    if has_many_values and closeness > 1 - _CLOSE:
        return (0, closeness), term("round", plain, step) if step else plain
    return None


def _is_plain_sum(fit: _Fit) -> bool:
    has_logarithm = any(getattr(part, "operation", "") == "logarithm" for part in fit.inputs)
    points = np.abs(fit.weights)  # whole numbers, as in a clinical score
    is_plain = len(points) == 1 or np.allclose(points, points.round().clip(1), atol=_TOLERANCES[0])
    return bool(is_plain and not (fit.is_product or has_logarithm))


def _errors(expression: Expression, values: Mapping[str, Array], y: Array) -> tuple[float, float]:
    """Returns the median error of the expression, and that of the numbers' own median."""
    left_over = np.nanmedian(np.abs(y - evaluate(expression, values)))
    return float(left_over), float(np.median(np.abs(y - np.median(y)))) + 1e-300


def _hits(expression: Expression, values: Mapping[str, Array], y: Array, step: float) -> Array:
    """Marks the rows that have the expression's value. One that is halfway rounds either way."""
    if getattr(expression, "operation", "") == "round":
        unrounded = evaluate(expression.arguments[0], values)  # type: ignore[union-attr]
        return np.abs(y - unrounded) <= step * (0.5 + 1e-6)
    return are_equal(y, evaluate(expression, values))


def _rounded(fit: _Fit, step: float) -> Iterator[Expression]:
    """Yields the fit with simple coefficients, simplest first, with each rounding of it."""
    for tolerance in _TOLERANCES:
        weights = [_simplest(weight, tolerance) for weight in fit.weights]
        if fit.is_product:
            weights = [round(2 * weight) / 2 for weight in fit.weights]
            constants = [10.0 ** round(np.log10(fit.constant)), _simplest(fit.constant, tolerance)]
        else:
            constants = [0.0, round(fit.constant), _simplest(fit.constant, tolerance)]
        for constant in constants:
            exact = _expression(fit, weights, constant)
            yield from (
                (term(x, exact, step) for x in ("round", "floor", "ceil")) if step else [exact]
            )


def _simplest(number: float, tolerance: float) -> float:
    """Returns the first near enough of: a conversion, a whole number, a fraction, a decimal."""
    units = [np.sign(number) * x**power for x in _CONVERSIONS for power in (1, -1)]
    candidates = [min(units, key=lambda x: abs(x - number)), round(number)]
    candidates += [1 / (round(1 / number) or 1) if number else 0]
    candidates += [float(Fraction(number).limit_denominator(12))]
    candidates += [float(f"{number:.{digits}g}") for digits in range(1, 16)]
    return float(next(x for x in candidates if abs(x - number) <= tolerance * abs(number)))


def _expression(fit: _Fit, weights: Sequence[float] | Array, constant: float) -> Expression:
    """Writes a fit as an expression, with the positive weights first, as people do."""
    onward, back, by, nothing = ("*", "/", "**", 1) if fit.is_product else ("+", "-", "*", 0)
    result: Expression | None = None
    for part, weight in sorted(zip(fit.inputs, weights, strict=True), key=lambda x: x[1] < 0):
        size = abs(float(weight))
        if not size:
            continue
        if not fit.is_product and 0 < size < 1 and abs(1 / size - round(1 / size, 5)) < 1e-9:
            part = term("/", part, round(1 / size, 5))
        elif size != 1:
            part = term(by, part, size)
        if result is None and weight < 0:
            result, constant = float(constant), nothing
        result = part if result is None else term(back if weight < 0 else onward, result, part)
    if result is None:
        return float(constant)
    return result if constant == nothing else term(onward, result, float(constant))

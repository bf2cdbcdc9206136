"""Plans and contractions, against NumPy's einsum on the whole product."""

import itertools

import numpy as np
import pytest

from ihh_er.inference.elimination import contraction as elimination
from ihh_er.inference.elimination.contraction import (
    LINEAR,
    LOG,
    beliefs,
    contract,
    without_underflow,
)
from ihh_er.inference.elimination.plan import make_plan


def random_factors(rng):
    sizes = dict(zip("abcdefg", rng.integers(1, 6, 7).tolist(), strict=True))
    scopes = [tuple(name for name in sizes if rng.random() < 0.4) for _ in range(7)]
    shapes = [[*(sizes[name] for name in scope), rng.choice([1, 3])] for scope in scopes]
    return sizes, scopes, [rng.random(shape) * (rng.random(shape) > 0.1) for shape in shapes]


def einsum(scopes, factors, keep):
    inputs = ",".join("".join(scope) + "..." for scope in scopes)
    return np.einsum(f"{inputs}->{''.join(keep)}...", *factors)


@pytest.mark.parametrize("ring", [LINEAR, LOG], ids=["probabilities", "logarithms"])
@pytest.mark.parametrize(("large", "blas"), [(10**9, 0), (1, 1), (1, 10**9), (20, 20)], ids=str)
def test_every_way_to_take_a_step_agrees_with_einsum(ring, large, blas, monkeypatch):
    monkeypatch.setattr(elimination, "_LARGE_STEP", large)
    monkeypatch.setattr(elimination, "_WORTH_BLAS", blas)
    monkeypatch.setattr(elimination, "_SAFE_TOTAL", 0)
    for seed in range(25):
        sizes, scopes, factors = random_factors(np.random.default_rng(seed))
        own, total = list(map(ring.from_linear, factors)), einsum(scopes, factors, ())
        with np.errstate(all="ignore"):
            joint = contract(make_plan(scopes, scopes[0], sizes), own, ring)[-1]
            plan = make_plan(scopes, (), sizes)
            posteriors = beliefs(plan, contract(plan, own, ring), ring)
        np.testing.assert_allclose(ring.to_linear(joint), einsum(scopes, factors, scopes[0]))
        for scope, posterior in zip(scopes, posteriors, strict=True) if total.all() else ():
            np.testing.assert_allclose(posterior, einsum(scopes, factors, scope) / total)


def test_an_underflow_that_raises_no_flag_is_still_caught():
    sizes, scopes = dict.fromkeys("abc", 20), [("a", "b"), ("b", "c")]
    plan, factor = make_plan(scopes, ("a", "c"), sizes), np.full((20, 20, 1), 1e-200)

    def compute(ring):
        with np.errstate(under="ignore"):
            return ring.to_log(contract(plan, [ring.from_linear(factor)] * 2, ring)[-1])

    np.testing.assert_allclose(without_underflow(compute, False), np.log(20) - 400 * np.log(10))


def test_the_plan_for_a_grid_is_near_its_treewidth():
    side = 12
    names = {cell: str(cell) for cell in itertools.product(range(side), repeat=2)}
    scopes = [
        (name, names[beside])
        for (i, j), name in names.items()
        for beside in ((i + 1, j), (i, j + 1))
        if beside in names
    ]
    plan = make_plan(scopes, (), dict.fromkeys(names.values(), 2))
    assert 2 ** (side + 1) <= plan.widest <= 2 ** (1.5 * side)

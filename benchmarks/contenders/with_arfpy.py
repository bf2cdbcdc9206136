"""Adversarial random forests. They take no blanks, so each column of numbers gets an indicator."""

import numpy as np
from arfpy import arf

from benchmarks.worker import read_table, synthesis

_BLANK = "(blank)"

np.in1d = np.isin  # arfpy 0.1.1 calls it, and NumPy 2.4 no longer has it


def synthesize(path, rows, seeds):
    numbers = read_table(path).select_dtypes("number")
    holed = [name for name in numbers if numbers[name].isna().any()]

    def learn(train):
        marks = {name + _BLANK: train[name].isna().astype(str) for name in holed}
        whole = train.fillna(numbers.median()).fillna(_BLANK).assign(**marks)
        forest = arf.arf(
            whole.astype({x: "category" for x in whole if x not in numbers}), verbose=False
        )
        forest.forde()
        return forest

    def draw(forest, seed):
        drawn = forest.forge(int(rows)).astype(object).replace(_BLANK, np.nan)
        for name, real in numbers.items():
            decimals = next((d for d in range(6) if real.round(d).equals(real)), 6)
            drawn[name] = drawn[name].astype(float).clip(real.min(), real.max()).round(decimals)
        for name in holed:
            drawn[name] = drawn[name].mask(drawn.pop(name + _BLANK) == "True")
        return drawn

    return synthesis(learn, draw, path, seeds)

"""Made-up linked tables, and their real rows written back through a layout."""

import tomllib

import msgspec
import numpy as np
import pandas as pd

from ihh_er.export.layout import Layout
from ihh_er.guess.export import guessed
from ihh_er.schema.spec_text import as_toml

PATIENTS, VISITS, LABS = 150, 450, 900


class Hospital:
    """Made-up patients, visits and lab results, from which the tests build exports."""

    def __init__(self):
        rng = self.rng = np.random.default_rng(0)
        who = np.append(np.arange(PATIENTS), rng.integers(PATIENTS, size=VISITS - PATIENTS))
        self.who, self.which = rng.permutation(who), rng.integers(VISITS, size=LABS)
        days = pd.to_timedelta(rng.integers(25_000, size=PATIENTS), "D")
        minutes = pd.to_timedelta(np.sort(rng.choice(500_000, VISITS, replace=False)), "min")
        self.patients = pd.DataFrame(
            {
                "patient_id": 1_000 + np.arange(PATIENTS),
                "sex": rng.choice(["F", "M"], PATIENTS),
                "dob": pd.Timestamp("1940-01-01") + days,
            }
        )
        self.visits = pd.DataFrame(
            {
                "visit_id": 50_000 + np.arange(VISITS),
                "patient_id": 1_000 + self.who,
                "arrival": pd.Timestamp("2022-01-01") + minutes,
                "pulse": rng.normal(80, 12, VISITS).round().astype(int),
            }
        )
        self.labs = pd.DataFrame(
            {"visit_id": 50_000 + self.which, "result": rng.normal(size=LABS).round(2)}
        )
        self.flat = self.visits.merge(self.patients, how="left")

    def tables(self, **changed):
        return {"patients": self.patients, "visits": self.visits, "labs": self.labs} | changed

    def names(self, count, words=2):
        letters = self.rng.choice(list("aeiolmnrstb"), (count, words, 7))
        return np.array([" ".join(map("".join, name)).title() for name in letters])


class LaidOut:
    """An export's layout, as a model file gives it back, and its real rows written through it."""

    def __init__(self, data, spec=None):
        draft = guessed(data, spec)
        self.spec, (layout, (self.contents,)) = draft.spec, draft.laid_out()
        again = guessed(data, tomllib.loads(as_toml(self.spec)))  # which has nothing left to guess
        assert (again.spec.as_dict(), again.laid_out()[0]) == (self.spec.as_dict(), layout)
        self.json = msgspec.json.encode(layout).decode()
        self.layout = msgspec.json.decode(self.json, type=Layout)
        self.parents = {plate.name: plate.parent for plate in layout.plates}
        self.fields = {plate.name: list(plate.fields) for plate in layout.plates}
        self.sizes = {name: len(rows.parent) for name, rows in self.contents.items()}

    def frames(self, blocks=1):
        sizes = {name: blocks * size for name, size in self.sizes.items()}
        return self.layout.frames([self.contents] * blocks, sizes, np.random.default_rng(0))

    def write(self, out):
        self.layout.write(out, [self.contents], self.sizes, np.random.default_rng(0))
        return out

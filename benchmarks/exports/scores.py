"""Scores of a synthetic export against a real one. They share no code with the package."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.exports.layout import Layout, Tables, read_texts

_FEW = 5  # people, under which a value is exposed
_MOST_LABELS = 100
_DAY = pd.Timedelta(days=1)


class Scorer:
    """Against the people in `folder`/train, whom the model saw, and those in `folder`/test."""

    def __init__(self, folder: Path, layout: Layout) -> None:
        self.layout, self.train = layout, read_texts(folder / "train")
        self.names = [layout.main, *layout.children(self.train), *layout.registers(self.train)]
        self.seen, self.unseen = (_Side(self, read_texts(folder / x)) for x in ("train", "test"))

    def scores(self, folder: Path) -> dict[str, float]:
        """The best are 0.5 for `rows`, `people` and `nearer`, and 0 for the other two."""
        drawn = _Side(self, read_texts(folder))
        seen, unseen, people = (side.people() for side in (self.seen, self.unseen, drawn))
        by_file = [_detect(self.unseen.rows(name), drawn.rows(name)) for name in self.names]
        return {
            "rows": np.mean(by_file),
            "people": _detect(unseen, people) if self.layout.person else np.nan,
            "nearer": _nearer(people, seen, unseen),
            "broken": drawn.broken(),
            "exposed": sum(_exposed(self.seen.typed[x], drawn.typed[x]) for x in self.names),
        }


class _Side:
    """`typed` has each file's labels, numbers and days, with each row's person as the index."""

    def __init__(self, scorer: Scorer, texts: Tables) -> None:
        self.scorer, self.layout, self.texts, self.typed = scorer, scorer.layout, texts, {}
        main = texts[self.layout.main]
        person = main[self.layout.person] if self.layout.person else main.index.to_series()
        for name in scorer.names:
            rows = self.layout.typed(texts[name], scorer.train[name])
            days = (rows.select_dtypes("datetime") - pd.Timestamp(0)) / _DAY
            if name == self.layout.main:
                index = person
            elif self.layout.key in texts[name]:
                index = person.iloc[self._visits(name)]
            else:
                index = texts[name][self.layout.person]
            self.typed[name] = rows.assign(**days).set_index(index.to_numpy())

    def _visits(self, name: str) -> np.ndarray:
        """For each row, the position of its visit."""
        keys = pd.Index(self.texts[self.layout.main][self.layout.key])
        positions = keys.get_indexer(self.texts[name][self.layout.key])
        if (positions < 0).any():
            raise SystemExit(f"{name} has a {self.layout.key} that {self.layout.main} lacks.")
        return positions

    def _numbers(self, name: str) -> pd.DataFrame:
        """A label is its rank among the real ones, and rare ones share the last rank."""
        rows = self.typed[name].copy()
        for column in rows.select_dtypes(object):
            holders = _holders(self.scorer.seen.typed[name][column].fillna(""))
            common = holders.index[holders >= 2 * _FEW][:_MOST_LABELS]
            rows[column] = common.get_indexer(rows[column].fillna("")) % (len(common) + 1)
        return rows

    def rows(self, name: str) -> pd.DataFrame:
        """With the parts of their times, their visit, and the change from the previous row."""
        numbers = self._numbers(name)
        rows, owner = numbers.reset_index(drop=True), pd.Series(numbers.index)
        times = [column for column in rows if column in self.layout.times]
        parts = [rows, rows[times] // 1 % 7, rows[times] % 1]
        parts += [rows[a] - rows[b] for a, b in itertools.combinations(times, 2)]
        if name in self.layout.children(self.texts):
            owner = pd.Series(self._visits(name))
            parts.append(self._numbers(self.layout.main).iloc[owner].reset_index(drop=True))
        if self.layout.person:
            change = rows.sort_values(times[:1], kind="stable").groupby(owner).diff()
            labels = self.typed[name].select_dtypes(object).columns
            parts.append(change.assign(**change[labels].abs().clip(upper=1)).sort_index())
        return pd.concat(parts, axis=1, ignore_index=True).round(6).set_index(numbers.index)

    def people(self) -> pd.DataFrame:
        """A row for each: their number of rows in each file, and summaries of each column."""
        summaries = ["mean", "min", "max", "std", "nunique"] if self.layout.person else ["mean"]
        parts = []
        for name in self.typed:
            by_person = self._numbers(name).groupby(level=0)
            parts += [by_person.size(), *map(by_person.agg, summaries)]
        return pd.concat(parts, axis=1, ignore_index=True).astype(float).round(6)

    def broken(self) -> float:
        """The largest share of rows that match one of the layout's rules."""
        rules = self.layout.never.items()
        return max((self.typed[name].eval(x).mean() for name, xs in rules for x in xs), default=0)


def _holders(labels: pd.Series) -> pd.Series:
    """The number of people with each label, most first."""
    pairs = pd.DataFrame({"person": labels.index, "label": labels.to_numpy()})
    return pairs.drop_duplicates()["label"].value_counts()


def _exposed(real: pd.DataFrame, drawn: pd.DataFrame) -> int:
    """The labels that few people hold, and the ends of numbers that few people reach."""
    exposed = 0
    for column in real.select_dtypes(object):
        holders = _holders(real[column])
        exposed += holders.index[holders < _FEW].isin(drawn[column]).sum()
    for column, sign in itertools.product(real.select_dtypes(float), (1, -1)):
        limit = (sign * real[column]).groupby(level=0).max().nlargest(_FEW).min()
        exposed += (sign * drawn[column]).max() > limit + 1e-6
    return int(exposed)


def _detect(real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    """The two-fold AUC of boosted trees, on as many people of each kind, each in one fold."""
    size, rng = min(real.index.nunique(), drawn.index.nunique()), np.random.default_rng(0)
    places = [rng.permutation(x.index.nunique())[x.index.factorize()[0]] for x in (real, drawn)]
    place, is_drawn = np.concatenate(places), np.repeat([False, True], [len(real), len(drawn)])
    x, scores = np.vstack([real, drawn]).astype(float), np.zeros(len(place))
    folds = [(place < size) & (place % 2 == fold) for fold in (0, 1)]
    for fitted, held_out in (folds, folds[::-1]):
        usable = x[:, ~np.isnan(x[fitted]).all(0)]
        trees = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
        trees.fit(usable[fitted], is_drawn[fitted])
        scores[held_out] = trees.decision_function(usable[held_out])
    return roc_auc_score(is_drawn[place < size], scores[place < size])


def _nearer(drawn: pd.DataFrame, seen: pd.DataFrame, unseen: pd.DataFrame) -> float:
    """The share of synthetic people who are nearer to a training person than to a test person."""
    edges = seen.quantile(np.linspace(0.1, 0.9, 9)).to_numpy()

    def deciles(people: pd.DataFrame, most: int) -> np.ndarray:
        values = people.sample(min(len(people), most), random_state=0).to_numpy()
        return np.where(np.isnan(values), -1, (values[:, None] > edges).sum(1))

    probes, size = deciles(drawn, 1_000), min(len(seen), len(unseen))
    to_seen, to_unseen = (cdist(probes, deciles(x, size), "hamming").min(1) for x in (seen, unseen))
    return float(np.mean(np.sign(to_unseen - to_seen) + 1) / 2)

"""Scores of synthetic rows against real ones. They share no code with the package."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

HELD_OUT = 20_000  # rows, with which chance moves `detect` by under 0.01


def _is_number(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values)


def _rank(values: pd.Series, train: pd.Series, most: int) -> np.ndarray:
    """Each label's place among the `most` commonest in training; -1 for the rest and for blanks."""
    return train.value_counts().index[:most].get_indexer(values)


def _cells(rows: pd.DataFrame, train: pd.DataFrame) -> np.ndarray:
    """Shape (rows, columns), from 0 to 10: a decile or a common label, and 10 for a blank."""
    columns = []
    for name, real in train.items():
        if _is_number(real):
            cells = np.searchsorted(real.quantile(np.linspace(0.1, 0.9, 9)).unique(), rows[name])
        else:
            cells = _rank(rows[name], real, 9) % 10
        columns.append(np.where(rows[name].isna(), 10, cells))
    return np.column_stack(columns)


def detect(synthetic: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """The two-fold AUC of boosted trees that tell synthetic rows from held-out ones."""
    both, is_synthetic = (
        pd.concat([test, synthetic]),
        np.repeat([0, 1], [len(test), len(synthetic)]),
    )
    is_label = [not _is_number(real) for _, real in train.items()]
    columns = [
        _rank(both[name], train[name], 200) if labelled else both[name]
        for name, labelled in zip(train, is_label, strict=True)
    ]
    trees = HistGradientBoostingClassifier(categorical_features=is_label, early_stopping=False)
    folds, x = KFold(2, shuffle=True, random_state=0), np.column_stack(columns).astype(float)
    return roc_auc_score(
        is_synthetic,
        cross_val_predict(trees, x, is_synthetic, cv=folds, method="predict_proba")[:, 1],
    )


def nearer(synthetic: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """The share of synthetic rows that are nearer to a training row than to a held-out one."""
    own, size = _cells(synthetic[:1_500], train), min(len(train), len(test))
    seen, unseen = (
        cdist(own, _cells(real[:size], train), "hamming").min(1) for real in (train, test)
    )
    return float(np.mean(np.sign(unseen - seen) + 1) / 2)


def pairs(synthetic: pd.DataFrame, train: pd.DataFrame) -> float:
    """The mean total variation distance from the training rows, over all pairs of columns."""
    cells, distances = [_cells(rows, train) for rows in (synthetic, train)], []
    for i, j in itertools.combinations(range(train.shape[1]), 2):
        own, real = (np.bincount(11 * x[:, i] + x[:, j], minlength=121) / len(x) for x in cells)
        distances.append(np.abs(own - real).sum() / 2)
    return float(np.mean(distances))


def with_held_out(
    generate: Callable[[int], pd.DataFrame], rows: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """So many generated rows to learn from, and `HELD_OUT` others."""
    frame = generate(rows + HELD_OUT).sample(frac=1, random_state=0, ignore_index=True)
    return frame[:rows], frame[rows:]


def against_held_out(synthetic: pd.DataFrame, held_out: pd.DataFrame) -> tuple[float, float]:
    """`detect`, and the share of the links between columns that the synthetic rows keep.

    That share is the slope of their `_dependence` on that of half of the held-out rows, over the
    slope of the other half's. It is 1 for new real rows, and 0 for independent columns.
    """
    rng, half = np.random.default_rng(0), len(held_out) // 2
    held_out = held_out.sample(frac=1, random_state=rng, ignore_index=True)
    fresh, reference = held_out[:half], held_out[half:]
    drawn = synthetic.sample(min(len(synthetic), half), random_state=rng)[list(held_out)]
    drawn = drawn.astype(dict.fromkeys(held_out.select_dtypes("number"), float))
    own, best, real = (_dependence(rows, reference) for rows in (drawn, fresh, reference))
    return detect(drawn, reference, fresh[: len(drawn)]), float(own @ real / (best @ real))


def _dependence(rows: pd.DataFrame, train: pd.DataFrame) -> np.ndarray:
    """For each two `_cells` of different columns, their joint share less the product of theirs."""
    is_in = (_cells(rows, train)[:, :, None] == np.arange(11)).reshape(len(rows), -1)
    column = np.arange(is_in.shape[1]) // 11
    return np.cov(is_in, rowvar=False, dtype=np.float32)[column[:, None] < column]


def in_words(synthetic: pd.DataFrame, held_out: pd.DataFrame) -> str:
    return "Detect {:.3f}, links {:.2f}".format(*against_held_out(synthetic, held_out))


def auc(rows: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    """On held-out rows, of a logistic regression for the commonest label, trained on `rows`."""

    def design(frame: pd.DataFrame) -> np.ndarray:
        blocks = []
        for name, real in train.drop(columns=target).items():
            if _is_number(real):
                standard = ((frame[name] - real.median()) / (real.std() or 1)).clip(-4, 4)
                blocks += [standard.fillna(0), standard.isna()]
            else:
                blocks.append(_rank(frame[name], real, 10)[:, None] == np.arange(10))
        return np.column_stack(blocks).astype(float)

    label = train[target].mode()[0]
    if (rows[target] == label).nunique() < 2:
        return 0.5
    model = LogisticRegression(max_iter=300).fit(design(rows), rows[target] == label)
    return roc_auc_score(test[target] == label, model.decision_function(design(test)))


def effects(synthetic: pd.DataFrame, train: pd.DataFrame) -> float:
    """Of the clear coefficients in the real rows, the share that stay in their 95% interval.

    Each column is regressed on all of the others. A coefficient is clear at three standard errors.
    """
    real, drawn = (_terms(rows, train) for rows in (train, synthetic))
    owners, is_kept = real.columns.get_level_values(0), []
    for name in owners.unique():
        outcome = np.argmax(owners == name)
        (expected, error), (got, _) = (
            _regression(terms.to_numpy()[:, owners != name], terms.to_numpy()[:, outcome])
            for terms in (real, drawn)
        )
        is_kept.extend((np.abs(got - expected) <= 1.96 * error)[np.abs(expected) > 3 * error])
    return float(np.mean(is_kept))


def _terms(rows: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Centred: each number's rank, up to four labels beside the commonest, and the blanks."""
    terms, enough = {}, 50
    for name, real in train.items():
        if _is_number(real):
            ranks = real.rank(pct=True).groupby(real).first()
            terms[name, "rank"] = np.interp(rows[name], ranks.index, ranks) if len(ranks) else 0.5
        else:
            counts = real.value_counts().iloc[1:5]
            terms |= {(name, x): rows[name] == x for x in counts.index[counts >= enough]}
        if real.isna().sum() >= enough:
            terms[name, "is blank"] = rows[name].isna()
    frame = pd.DataFrame(terms, index=rows.index).astype(float).fillna(0.5)
    return frame - frame.mean()


def _regression(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least squares with White's standard errors. A slight ridge settles collinear terms."""
    bread = np.linalg.inv(x.T @ x + 0.25 * np.eye(x.shape[1]))
    coefficients = bread @ (x.T @ y)
    scores = x * (y - x @ coefficients)[:, None]
    return coefficients, np.sqrt(np.diag(bread @ (scores.T @ scores) @ bread))

"""SDV's Gaussian copula, with its defaults."""

from sdv.metadata import Metadata
from sdv.single_table import GaussianCopulaSynthesizer

from benchmarks.worker import synthesis


def synthesize(path, rows, seeds):
    def learn(train):
        numbers = train.select_dtypes("number")
        kinds = {
            name: {"sdtype": "numerical" if name in numbers else "categorical"} for name in train
        }
        model = GaussianCopulaSynthesizer(
            Metadata.load_from_dict({"tables": {"t": {"columns": kinds}}})
        )
        model.fit({"t": train})
        return model

    return synthesis(learn, lambda model, seed: model.sample(int(rows))["t"], path, seeds)

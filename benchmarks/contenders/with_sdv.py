"""SDV's Gaussian copula for one table and HMA for several, with their defaults."""

from sdv.metadata import Metadata
from sdv.multi_table import HMASynthesizer
from sdv.single_table import GaussianCopulaSynthesizer

from benchmarks.exports.layout import ID, PARENT
from benchmarks.worker import nested_stand_ins, synthesis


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


def export(train, out, seeds):
    def described(rows):
        kinds = {"M": "datetime", "f": "numerical", "O": "categorical", "i": "id"}
        columns = {name: {"sdtype": kinds[dtype.kind]} for name, dtype in rows.dtypes.items()}
        return {"columns": columns, "primary_key": ID}

    def learn(nest):
        links = [
            {
                "parent_table_name": parent,
                "parent_primary_key": ID,
                "child_table_name": child,
                "child_foreign_key": PARENT,
            }
            for child, parent in nest.parents.items()
        ]
        tables = {name: described(rows) for name, rows in nest.tables.items()}
        metadata = Metadata.load_from_dict({"tables": tables, "relationships": links})
        model = (HMASynthesizer if links else GaussianCopulaSynthesizer)(metadata)
        model.fit(nest.tables)
        return model

    def draw(model, nest):
        top, rows = next(iter(nest.tables.items()))
        return model.sample(len(rows), top)

    return nested_stand_ins(learn, draw, train, out, seeds)

"""MOSTLY AI's SDK on linked tables, in its local mode, with its report off."""

import tempfile

from mostlyai.sdk import MostlyAI

from benchmarks.exports.layout import ID, PARENT
from benchmarks.worker import nested_stand_ins

MINUTES_PER_TABLE = 4


def export(train, out, seeds):
    def described(nest, name):
        training = {"max_training_time": MINUTES_PER_TABLE, "enable_model_report": False}
        rows = nest.tables[name].astype({x: str for x in (ID, PARENT) if x in nest.tables[name]})
        table = {"name": name, "data": rows, "primary_key": ID}
        if name in nest.parents:
            link = {"column": PARENT, "referenced_table": nest.parents[name], "is_context": True}
            table["foreign_keys"] = [link]
        return table | {"tabular_model_configuration": training}

    def learn(nest):
        tables = [described(nest, name) for name in nest.tables]
        return sdk.train(config={"tables": tables}, progress_bar=False)

    def draw(generator, nest):
        top, rows = next(iter(nest.tables.items()))
        drawn = sdk.generate(generator, size={top: len(rows)}, progress_bar=False)
        return drawn.data(return_type="dict")

    sdk = MostlyAI(local=True, local_dir=tempfile.mkdtemp(dir="."), quiet=True)
    return nested_stand_ins(learn, draw, train, out, seeds)

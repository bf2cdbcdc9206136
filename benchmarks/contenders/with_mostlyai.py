"""TabularARGN, from mostlyai-engine, with its defaults."""

from mostlyai.engine import TabularARGN

from benchmarks.exports.layout import ID, PARENT
from benchmarks.worker import nested_stand_ins, synthesis


def synthesize(path, rows, seeds):
    def learn(train):
        model = TabularARGN(verbose=0)
        model.fit(train)
        return model

    return synthesis(learn, lambda model, seed: model.sample(int(rows)), path, seeds)


def export(train, out, seeds):
    """A model of each table's sequences, given the row that they belong to and its own parent."""

    def context(nest, tables, name):
        rows = tables[name]
        if name in nest.parents:
            above = tables[nest.parents[name]].set_index(ID).add_prefix("parent ")
            rows = rows.join(above, on=PARENT).drop(columns=PARENT)
        return rows

    def learn(nest):
        models = {}
        for name, rows in nest.tables.items():
            links = {}
            if name in nest.parents:
                above = context(nest, nest.tables, nest.parents[name])
                links = {"ctx_data": above, "ctx_primary_key": ID, "tgt_context_key": PARENT}
            if rows.shape[1] > 1:  # the people may have no columns
                models[name] = TabularARGN(verbose=0, **links)
                models[name].fit(rows.drop(columns=ID))
        return models

    def draw(models, nest):
        tables = {}
        for name, real in nest.tables.items():
            if name in nest.parents:
                rows = models[name].sample(ctx_data=context(nest, tables, nest.parents[name]))
            else:
                rows = models[name].sample(len(real)) if name in models else real
            tables[name] = rows.assign(**{ID: range(len(rows))})
        return tables

    return nested_stand_ins(learn, draw, train, out, seeds)

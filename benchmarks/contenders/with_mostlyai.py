"""TabularARGN, from mostlyai-engine, with its defaults."""

from mostlyai.engine import TabularARGN

from benchmarks.worker import synthesis


def synthesize(path, rows, seeds):
    def learn(train):
        model = TabularARGN(verbose=0)
        model.fit(train)
        return model

    return synthesis(learn, lambda model, seed: model.sample(int(rows)), path, seeds)

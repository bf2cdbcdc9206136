"""What each row remembers, turn by turn, against plain loops over one person's rows."""

import numpy as np
import pytest

from ihh_er.export.plates.history import (
    REMEMBERED,
    History,
    in_recent_rows,
    labels_so_far,
    previous,
)
from ihh_er.export.plates.trace import Observing
from ihh_er.export.plates.turns import Context, turns

HISTORY = History("rows", carried=("x",), spans_parents=True, listed=("x",), recent=("x",))


def random_context(rng):
    """Six people, whose sequences are shorter and longer than a memory."""
    sequences = np.arange(12).repeat(rng.choice([1, 3, REMEMBERED + 9], 12))
    return Context({}, sequences, sequences // 2)


def recorded(memory):
    return memory[~np.isnan(memory)].tolist()


@pytest.mark.parametrize("failing", [0, 0.4])
@pytest.mark.parametrize("seed", range(4))
def test_a_row_remembers_the_earlier_rows_and_never_a_failed_try(seed, failing):
    rng = np.random.default_rng(seed)
    context = random_context(rng)
    labels = rng.integers(60, size=len(context.people)).astype(float)
    done = []
    for rows, trace, is_redone, copies in turns(context, HISTORY, {}, lambda x: Observing({}, x)):
        for i, row in enumerate(rows):
            of_person, of_parent = (
                labels[:row][x[:row] == x[row]][::-1].tolist()
                for x in (context.people, context.sequences)
            )
            assert recorded(trace.values[previous("x")][i : i + 1]) == of_parent[:1]
            assert recorded(trace.values[in_recent_rows("x")][i]) == of_parent[:REMEMBERED]
            for earlier, is_of_parent in ((of_person, False), (of_parent, True)):
                memory = trace.values[labels_so_far("x", is_of_parent)][i]
                assert recorded(memory) == [*dict.fromkeys(earlier)][:REMEMBERED]
        goes_on = np.diff(rows, append=-1) != 0  # the last copy of each
        is_redone[:] = rng.random(len(rows)) < failing
        copies[:] = goes_on * np.where(is_redone, rng.integers(1, 4, len(rows)), 1)
        trace.set("x", np.where(is_redone | ~goes_on, 99, labels[rows]))
        done += rows[goes_on & ~is_redone].tolist()
    assert sorted(done) == list(range(len(labels)))

"""`synthesize`: a stand-in for an export, from a key."""

import jax
import numpy as np
import pandas as pd

from ihh_er.export.model import Export, check_export
from ihh_er.generative.arguments import check_key, row_count


def synthesize(key: jax.Array, model: Export, n: int | None = None) -> dict[str, pd.DataFrame]:
    """A frame for each of the export's files, by its name. A lone frame's is "rows".

    `jax.random.key(s)` gives the rows that `--seed s` does on the command line.

    Args:
        n: The number of people, or of rows if there are none. The default is the real number.
    """
    check_key(key)
    check_export(model)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return model.frames(rng, None if n is None else row_count(n, 0))

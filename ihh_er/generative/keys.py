"""The checks that every sampler makes of its key and its number of rows."""

import jax
import numpy as np

from ihh_er.base.errors import InputError


def check_key(key: object) -> None:
    if isinstance(key, jax.Array | np.ndarray):
        is_legacy = key.dtype == np.uint32
        if key.ndim == is_legacy and (
            is_legacy or jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
        ):
            return
    raise InputError(
        "The first argument is one key, such as jax.random.key(0). For many, use `vmap`."
    )


def row_count(n: object, least: int) -> int:
    if not isinstance(n, int | np.integer) or n < least:
        raise InputError(f"`n` is a whole number of rows, {least} or more, not {n!r}.")
    return int(n)

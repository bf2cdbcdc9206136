"""The large arrays of a model file, as compressed bytes. Small ones stay readable lists."""

import base64
import math
import zlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_PACKED_NUMBERS

_FEWEST_PACKED = 10_000  # numbers; nobody reads a longer list
_LITTLE_ENDIAN = {"int64": "<i8", "float64": "<f8"}
_WIDTH = 8  # bytes, of either type


class _PackedArray(msgspec.Struct):
    """The first bytes of all numbers, then their second bytes and so on, which compress well."""

    shape: tuple[Annotated[int, msgspec.Meta(gt=0)], ...]
    type: Literal["int64", "float64"]
    packed: str


def packed(parameters: Any) -> Any:
    """A family's parameters, with each large array among them packed."""
    if isinstance(parameters, dict):
        return {key: packed(value) for key, value in parameters.items()}
    if isinstance(parameters, np.ndarray) and parameters.size >= _FEWEST_PACKED:
        return msgspec.structs.asdict(_pack(parameters))
    return parameters


def unpacked(parameters: Any) -> Any:
    """The inverse of `packed`."""
    if not isinstance(parameters, dict):
        return parameters
    if "packed" in parameters:
        return _unpack(msgspec.convert(parameters, _PackedArray))
    return {key: unpacked(value) for key, value in parameters.items()}


def check_size(all_parameters: Iterable[Any]) -> None:
    """Raises if they would unpack to more than the limit. Nothing is unpacked to find out."""
    numbers = sum(map(_packed_numbers, all_parameters))
    if numbers > MAX_PACKED_NUMBERS:
        raise InputError(
            f"its packed arrays hold {numbers:,} numbers, and the limit for a model file is "
            f"{MAX_PACKED_NUMBERS:,}. Keep fewer draws, or make the tables smaller."
        )


def _packed_numbers(parameters: Any) -> int:
    if not isinstance(parameters, dict):
        return 0
    if "packed" in parameters:
        return math.prod(msgspec.convert(parameters, _PackedArray).shape)
    return sum(map(_packed_numbers, parameters.values()))


def _pack(array: Array) -> _PackedArray:
    kind: Literal["int64", "float64"] = "float64" if array.dtype.kind == "f" else "int64"
    planes = array.astype(_LITTLE_ENDIAN[kind]).ravel().view(np.uint8).reshape(-1, _WIDTH).T
    text = base64.b64encode(zlib.compress(planes.tobytes())).decode()
    return _PackedArray(array.shape, kind, text)


def _unpack(array: _PackedArray) -> Array:
    size, stream = _WIDTH * math.prod(array.shape), zlib.decompressobj()
    try:
        content = stream.decompress(base64.b64decode(array.packed, validate=True), size + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    if len(content) != size or not stream.eof:
        raise ValueError(f"a packed array does not fill the shape {array.shape}")
    planes = np.frombuffer(content, np.uint8).reshape(_WIDTH, -1)
    return planes.T.copy().view(_LITTLE_ENDIAN[array.type]).reshape(array.shape)

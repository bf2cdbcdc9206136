"""SAS and Stata files, which pandas reads whole."""

from pathlib import Path

import pandas as pd

from ihh_er.base.errors import InputError

_IBM_ZERO = 2.0**-260  # what pandas makes of a 0 in a SAS transport file


def read_sas_or_stata(path: Path, encoding: str | None) -> pd.DataFrame:
    """The file's rows, numbered from 1. A Stata file's value labels take the place of its codes."""
    try:
        match path.suffix.lower():
            case ".dta":
                frame = pd.read_stata(path)
            case ".xpt":
                frame = pd.read_sas(path, format="xport", encoding=encoding or "utf-8")
                frame = frame.replace(_IBM_ZERO, 0.0)
            case _:
                frame = pd.read_sas(path, format="sas7bdat", encoding=encoding or "infer")
    except UnicodeError:
        raise InputError(
            f"{path}: its text is in another encoding. Name it with the `encoding` option or spec "
            'key, such as encoding = "cp1252".'
        ) from None
    except Exception as error:  # these readers have no error type of their own
        raise InputError(
            f"{path}: cannot read it: {str(error).strip(' .') or 'it has no rows'}. "
            "Export it again, or as CSV."
        ) from None
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))

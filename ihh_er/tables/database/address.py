"""What names a database: a URL, or the path of a SQLite file."""

import importlib.util
import os
import re

from ihh_er.base.errors import InputError

_URL = re.compile(r"[a-z][a-z0-9_]+(\+\w+)?://", re.IGNORECASE)
_SQLITE_FILE = re.compile(r".+\.(db|sqlite3?)", re.IGNORECASE)


def is_url(entry: object) -> bool:
    return isinstance(entry, str) and bool(_URL.match(entry))


def is_database(entry: object) -> bool:
    is_a_path = isinstance(entry, str | os.PathLike)
    return is_url(entry) or (is_a_path and bool(_SQLITE_FILE.fullmatch(str(entry))))


def require_sqlalchemy(address: object) -> None:
    """Raises, with the command that installs it, unless SQLAlchemy can be imported."""
    if not importlib.util.find_spec("sqlalchemy"):
        raise InputError(
            f"{address} is a database, which needs SQLAlchemy. In the "
            'project\'s folder, run: pip install ".[database]"'
        )

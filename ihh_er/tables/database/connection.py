"""Connecting to a database, with errors that name it and never show its password."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from ihh_er.base.errors import InputError, printable
from ihh_er.tables.database.address import is_url


class Database:
    """A database, by its URL or by the path of a SQLite file.

    Attributes:
        name: What messages call it. It has neither the password nor the URL's options.
        file: Its path, if it is SQLite.
    """

    def __init__(self, address: object) -> None:
        try:
            self._url = sa.make_url(str(address)) if is_url(address) else _sqlite(str(address))
            if "@" in (self._url.host or ""):
                raise ValueError
        except (ValueError, sa.exc.ArgumentError):
            raise InputError(
                "The URL of a database cannot be read. Write it like "
                "postgresql://user@host:5432/name, with each @ in a password as %40."
            ) from None
        is_sqlite = self._url.get_backend_name() == "sqlite"
        self.file = Path(self._url.database or "").expanduser() if is_sqlite else None
        self.name = str(self.file or self._url.set(query={}).render_as_string(hide_password=True))

    def reader(self) -> sa.Connection:
        """A connection that cannot write, and that sees all the tables as they were at one time."""
        with self.explaining("read it"):
            if self._url.get_backend_name() == "postgresql":
                engine = _engine(self._url, isolation_level="REPEATABLE READ")
                return engine.connect().execution_options(postgresql_readonly=True)
            if not self.file:
                return _engine(self._url).connect()
            if not self.file.is_file():
                raise InputError(f"{self.name} does not exist. Give the path of a SQLite file.")
            uri = f"{self.file.resolve().as_uri()}?mode=ro"
            engine = _engine(_sqlite(""), creator=lambda: sqlite3.connect(uri, uri=True))
            connection = engine.connect()
            connection.exec_driver_sql("BEGIN")
            return connection

    def writer(self, draft: Path | None = None) -> contextlib.AbstractContextManager[sa.Connection]:
        """One transaction on the database, or on the draft of its file."""
        return _engine(_sqlite(str(draft)) if draft else self._url).begin()

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Turns an error of SQLAlchemy or the driver into an InputError with its first line."""
        try:
            yield
        except (sa.exc.NoSuchModuleError, ImportError) as error:
            raise InputError(
                f"{self.name}: SQLAlchemy has no driver for it ({error}). Check the start of the "
                "URL, or install the driver."
            ) from None
        except sa.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            cause = cause.replace(self._url.password or "\0", "***")
            raise InputError(f"{self.name}: cannot {action}: {printable(cause)}") from None


def _sqlite(path: str) -> sa.URL:
    return sa.URL.create("sqlite", database=path)


def _engine(url: sa.URL, **options: object) -> sa.Engine:
    return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **options)

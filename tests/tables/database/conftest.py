import itertools
import os
import secrets

import pytest
import sqlalchemy as sa


@pytest.fixture
def postgresql():
    """Makes empty databases on the server that IHH_ER_POSTGRESQL names, and drops them after."""
    if not (server := os.environ.get("IHH_ER_POSTGRESQL")):
        pytest.skip("IHH_ER_POSTGRESQL is not the URL of a server")
    engine, names = sa.create_engine(server, isolation_level="AUTOCOMMIT"), []

    def new():
        names.append(f"test_{secrets.token_hex(6)}")
        with engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {names[-1]}")
        return engine.url.set(database=names[-1]).render_as_string(hide_password=False)

    yield new
    with engine.connect() as connection:
        for name in names:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture
def sqlite(tmp_path):
    numbers = itertools.count()
    return lambda: f"sqlite:///{tmp_path}/{next(numbers)}.db"


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.study)])
def new_database(request):
    return request.getfixturevalue(request.param)

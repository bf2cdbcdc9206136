"""Databases in and out, through SQLAlchemy Core. `address` and `declaration` do without it."""

"""The model of a private stand-in, which the recipient draws from. `privacy/` makes it."""

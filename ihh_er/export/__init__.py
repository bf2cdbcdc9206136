"""A stand-in for a whole export: its files, how they link, and a model of their rows."""

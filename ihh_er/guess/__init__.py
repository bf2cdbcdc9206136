"""Every guess about the data. What comes out is a `Spec`, which the readers apply as it stands.

`export.py` lists the guesses in order. `kinds.py` decides what a column is, `person.py` whose the
rows are, and `headings.py` alone knows what the words of a heading mean.
"""

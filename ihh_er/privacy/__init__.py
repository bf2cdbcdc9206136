"""The private release. docs/privacy.md states its guarantee.

The guarantee rests on reading.py, cells.py, units.py, curator.py and accountant.py. The other
files see only noisy sums. Their constants affect accuracy and never privacy. Those marked "tuned"
are not derived: the release benchmark in docs/performance.md is the measure of a change to one.
"""

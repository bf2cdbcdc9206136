"""The private release. docs/privacy.md states its guarantee.

The guarantee rests on the files that it lists. The others see only noisy sums, so their constants
affect accuracy and never privacy. Those marked "tuned" are not derived: the release benchmark in
docs/performance.md is the measure of a change.
"""

"""Invertible changes of an export's shape, which let the model see links between its tables.

The model is good at wide rows. So the rows are made wide before the fit, and long again after each
draw. Read `reshape.py` first, then `chain.py`. Each other file has one reshape and its search.
"""

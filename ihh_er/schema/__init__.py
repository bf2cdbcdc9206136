"""Columns, their states, and the spec that says how a file's columns become them."""

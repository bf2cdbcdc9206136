"""The conditional distributions: one protocol, and a file for each family."""

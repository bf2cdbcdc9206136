"""Rows, read from files and frames and written to files."""

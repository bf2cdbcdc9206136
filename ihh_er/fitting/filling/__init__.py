"""Filling blanks by EM."""

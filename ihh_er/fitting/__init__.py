"""Fitting a network whose graph is given."""

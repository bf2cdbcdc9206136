"""The model of an export: for each plate, steps that turn conditionals into fields."""

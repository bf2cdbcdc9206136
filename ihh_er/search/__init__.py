"""Finding a graph."""

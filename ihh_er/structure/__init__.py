"""Names and shapes: errors, columns, the graph and the spec. Standard library only."""

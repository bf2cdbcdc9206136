"""What holds in every row: expressions, and the searches that find them in the data."""

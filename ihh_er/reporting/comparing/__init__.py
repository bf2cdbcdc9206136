"""Real rows beside synthetic ones, whatever made them. Sampling error counts people."""

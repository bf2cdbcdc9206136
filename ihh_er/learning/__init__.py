"""From data to a network: fitting, blanks, graph search and private release."""

"""The verbs that make a network from rows: `fit`, `learn` and `update`."""

"""From the real rows to the model of their plates: protection, then steps, then conditionals."""

"""Stand-ins for whole exports: their scores, and a researcher's script on each."""

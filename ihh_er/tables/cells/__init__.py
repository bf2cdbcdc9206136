"""From cells to codes and numbers, for columns whose kinds are settled."""

"""The directed acyclic graph, its notation and its drawing."""

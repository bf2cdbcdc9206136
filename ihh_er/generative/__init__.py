"""The NumPyro model functions and their compiled fast paths. The only layer that uses JAX."""

"""Tables and models, read from files and written to them."""

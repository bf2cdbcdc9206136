"""The `ihh-er` command."""

"""The `same` command."""

"""Wire schemas and a typed client for same-serve."""

"""Model families, and loading them."""

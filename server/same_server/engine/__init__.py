"""Continuous batching over a paged KV cache, with a route for each request."""

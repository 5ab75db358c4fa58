"""Datasets as users bring them, turned into checked examples."""

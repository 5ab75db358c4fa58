"""Immutable manifests over content-addressed tensors, and the pointer to the active one."""

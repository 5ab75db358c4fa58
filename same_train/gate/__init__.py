"""Chooses a task, or the base model, from a request's frozen features."""

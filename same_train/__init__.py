"""Datasets, prompts, routed experts, SAME's rules, the task gate and checkpoints."""

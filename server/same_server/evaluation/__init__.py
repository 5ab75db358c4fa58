"""`same eval`: learns a benchmark's tasks in order, and scores them through the engine."""

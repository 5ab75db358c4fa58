"""The job queue and the trainer process."""

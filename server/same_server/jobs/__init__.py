"""Jobs: their intake, their table and the trainer process."""

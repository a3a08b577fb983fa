"""Writing, reading, following and drawing run logs."""

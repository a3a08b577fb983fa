"""Commands, launching ranks and exit codes."""

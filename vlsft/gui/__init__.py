"""Actions, coordinate frames, dialects and scoring: pure functions."""

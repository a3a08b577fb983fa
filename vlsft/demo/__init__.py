"""A run from nothing: a small model, drawn screens, training and scores."""

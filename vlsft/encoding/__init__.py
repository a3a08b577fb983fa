"""A model's spec, and samples as token ids, labels and positions."""

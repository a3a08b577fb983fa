"""Pixel tensors, the prefix tree and the plan of a step."""

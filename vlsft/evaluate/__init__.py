"""Collecting a model's replies, scoring them and reporting."""

"""Checkpoints that are complete or absent, hold no pickle, and resume at any number of ranks and any ZeRO stage."""

from vlsft.train.checkpoint.progress import Progress
from vlsft.train.checkpoint.store import Checkpoints

__all__ = ["Checkpoints", "Progress"]

"""Screenshots that one thread decodes and resizes in a second: python loader.py IMAGE..."""

import sys
import time

import numpy as np
import torch

from vlsft.batching.pixels import resample
from vlsft.data.images import probe
from vlsft.gui.resize import AreaLimits

torch.set_num_threads(1)
shots = [probe(path) for path in sys.argv[1:]] * 8
resample(shots[0], shots[0].size)  # the imports
for max_pixels in (12845056, 1003520):
    resize, started = AreaLimits(28, 3136, max_pixels), time.perf_counter()
    for shot in shots:
        np.array(resample(shot, resize(shot.size)))
    print(f"--max_pixels {max_pixels}: {len(shots) / (time.perf_counter() - started):.0f} a second")

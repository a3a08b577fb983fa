"""What a dataset holds before its screenshots are downloaded."""

from dataclasses import replace

from vlsft.data.convention import Convention
from vlsft.data.load import Loaded, load_samples
from vlsft.options.data import DataOptions


def read_without_images(options: DataOptions, convention: Convention) -> Loaded | None:
    """None unless the samples name screenshots, of which none is there. Its points are for counting, not training."""
    unchanged = options.model_copy(update={"coordinates": "as_written"})
    # Without a screen's size, points can be written only in their own kind of frame.
    in_pixels, in_shares = (
        load_samples(options.dataset, unchanged, replace(convention, frame=frame), None, need_images=False)
        for frame in ("pixels", "norm1000")
    )
    loaded = max(in_pixels, in_shares, key=lambda reading: len(reading.samples))
    screenshots = [screenshot for sample in loaded.samples for screenshot in sample.screenshots]
    if not screenshots or any(screenshot.fingerprint for screenshot in screenshots):
        return None
    in_any_frame = set(in_pixels.problems) & set(in_shares.problems)
    return replace(loaded, problems=[problem for problem in loaded.problems if problem in in_any_frame])

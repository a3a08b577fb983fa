"""What the numbers in a file's answers say about their frame. It is shown, and never acted on."""

from collections import Counter
from collections.abc import Sequence

from vlsft.gui.frames import Frame
from vlsft.gui.geometry import Size

_ENOUGH_POINTS = 20

FRAME_CHOICES = (
    "  --coordinates pixels      pixels of the screenshot as it is stored\n"
    "  --coordinates norm1000    0 to 1000 on both axes\n"
    "  --coordinates norm1       0 to 1 on both axes\n"
    "  --coordinates model       already the model's own, at this run's pixel limits\n"
    "  --coordinates as_written  train on the text unchanged"
)


class Evidence:
    def __init__(self) -> None:
        self.points = 0
        self._example = ""
        self._largest_x = self._largest_y = 0.0
        self._sizes: Counter[Size] = Counter()
        self._outside_image = 0

    def add(self, points: Sequence[tuple[float, float]], size: Size | None, answer: str) -> None:
        if not points:
            return
        self._example = self._example or answer
        self.points += len(points)
        for x, y in points:
            self._largest_x, self._largest_y = max(self._largest_x, x), max(self._largest_y, y)
            self._outside_image += size is not None and (x > size.width or y > size.height)
        if size:
            self._sizes[size] += 1

    @property
    def _largest(self) -> float:
        return max(self._largest_x, self._largest_y)

    def _likely(self) -> str:
        if self._largest <= 1:
            return "norm1, since no number is over 1"
        if self._largest > 1000 and self._outside_image:
            return (
                "none: numbers are over 1000 and also outside their images, so they may be pixels of larger originals"
            )
        if self._largest > 1000:
            return "pixels, since numbers are over 1000 and within their images"
        if self._outside_image:
            return f"norm1000, since no number is over 1000 and {self._outside_image} point(s) would be off their image"
        if self._stops_at_1000():
            return "norm1000, since the numbers stop at 1000 on much larger images"
        return "pixels or norm1000: both fit these numbers"

    def _stops_at_1000(self) -> bool:
        large = self._sizes and min(map(max, self._sizes)) >= 1500
        return bool(large) and self.points >= _ENOUGH_POINTS and self._largest <= 1000

    def contradicts(self, frame: Frame) -> bool:
        """No one taps only the top left pixel."""
        return frame != "norm1" and 0 < self._largest <= 1

    def casts_doubt_on(self, frame: Frame) -> bool:
        return frame == "pixels" and self._stops_at_1000()

    def __str__(self) -> str:
        sizes = [f"{size} ({count})" for size, count in self._sizes.most_common(4)]
        others = f" and {len(self._sizes) - len(sizes)} more" if len(self._sizes) > len(sizes) else ""
        return (
            f"  points:       {self.points}, as in {self._example[-120:]!r}\n"
            f"  largest:      x {self._largest_x:g}, y {self._largest_y:g}\n"
            f"  image sizes:  {', '.join(sizes) or 'no image was found'}{others}\n"
            f"  likely frame: {self._likely()}"
        )

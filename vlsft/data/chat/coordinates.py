"""The points in chat rows: checked against their screen, and rewritten from the declared frame into the model's."""

import functools
import math
from collections.abc import Sequence

from vlsft.data.chat.evidence import FRAME_CHOICES, Evidence
from vlsft.data.settings import Settings
from vlsft.errors import UserError
from vlsft.gui.dialects import detect_dialect
from vlsft.gui.frames import FLAG_VALUES, Frame, Scale, scale_of
from vlsft.gui.geometry import Box, Point, Size, clamp
from vlsft.gui.points import announced_frame, rewrite_points

NOMINAL_SIZE = Size(1000, 1000)  # for a screen of unknown size, where no frame depends on it
_SIZE_FREE = ("norm1000", "norm1")
_WORDS = {"pixels": "pixels", "norm1000": "norm1000", "norm1": "norm1", "resized": "pixels of the resized screenshot"}


class _OnScreen(Scale):
    def write(self, point: Point) -> tuple[float, float]:
        return super().write(clamp(point, self.source))


class Coordinates:
    """For the chat rows of one dataset."""

    def __init__(self, settings: Settings, template_frame: Frame | None) -> None:
        flag = settings.options.coordinates
        self._settings = settings
        self.as_written = flag == "as_written"
        self.written_frame = settings.convention.frame
        self.source_frame: Frame | None
        if flag == "as_written":
            self.source_frame = self.written_frame
        else:
            self.source_frame = settings.model_frame if flag == "model" else flag or template_frame
        self.evidence = Evidence()
        self._scale = functools.lru_cache(maxsize=4096)(self._make_scale)

    @property
    def undeclared(self) -> bool:
        return self.source_frame is None and not self.as_written

    @property
    def size_free(self) -> bool:
        """Whether points can be converted without knowing the screen's size."""
        return all(frame is None or frame in _SIZE_FREE for frame in (self.source_frame, self.written_frame))

    @property
    def may_rescale(self) -> bool:
        """A check without a model does not yet know the frame that training will write."""
        settings = self._settings
        known = settings.resize or settings.options.reply_coordinates or not settings.need_images
        same = known and self.source_frame == self.written_frame
        return not (self.as_written or self.undeclared or same)

    def check_unplaced(self, answer: str, pairs: Sequence[tuple[float, float]], size: Size) -> None:
        """For pairs that may be points, and that nothing marks."""
        if self.undeclared:
            self.evidence.add(pairs, size, answer)
        elif pairs and self.may_rescale:
            x, y = pairs[0]
            raise ValueError(
                f"its answer holds ({x:g}, {y:g}) in a form that is not known as a point, so it would not be rescaled: "
                "write a point as <point>x y</point> or under a key such as `coordinate`, or rescale the rows yourself "
                "and pass --coordinates model"
            )

    def _make_scale(self, frame: Frame, size: Size) -> Scale:
        if frame == "resized" and self._settings.resize is None:
            raise UserError("Points in the model's own frame depend on how it resizes screenshots: pass --model.")
        return scale_of(frame, size, self._settings.resize)

    def source(self, size: Size) -> Scale:
        return self._scale(self.source_frame or "pixels", size)

    def written(self, size: Size) -> Scale:
        return self._scale(self.written_frame or self.source_frame or "pixels", size)

    def for_objects(self, size: Size) -> Scale:
        """`objects` say their own frame, so they follow the picture even where the text is left as written."""
        settings = self._settings
        own = settings.model_frame if settings.resize else "pixels"
        return self._scale("norm1000" if settings.options.norm_bbox == "norm1000" else self.written_frame or own, size)

    def convert(self, text: str, size: Size | None, *, overhangs: bool = False) -> str:
        if self.as_written or self.undeclared or (size is None and not self.size_free):
            return text
        source, written = self.source(size or NOMINAL_SIZE), self.written(size or NOMINAL_SIZE)
        if source == written and not overhangs:
            return text
        return rewrite_points(
            text, source, _OnScreen(written.source, written.extent, written.decimals) if overhangs else written
        )

    def convert_answer(self, text: str, points: Sequence[tuple[float, float]], size: Size | None) -> str:
        if self.as_written or self.undeclared:
            return text
        if size is None and not self.size_free:
            if self.source_frame != (self.written_frame or self.source_frame):
                raise ValueError("its answer holds a point, and without a screenshot's size that cannot be rescaled")
            return text
        scale = self.source(size or NOMINAL_SIZE)
        screen = Box(0, 0, *scale.extent)
        outside = [point for point in points if not screen.holds(Point(*point))]
        if outside and not ((box := answer_box(text, points)) and screen.holds(box.centre)):
            x, y = outside[0]
            raise ValueError(f"the point ({x:g}, {y:g}) is off the screen, which is {scale.extent} in {self._name}")
        return self.convert(text, size, overhangs=bool(outside))

    @property
    def _name(self) -> str:
        return f"--coordinates {self.source_frame and FLAG_VALUES[self.source_frame]}"

    def conclude(self, dataset: str) -> list[str]:
        """Notes for the user. Stops where the frame is undeclared, or cannot be the declared one."""
        if not self.evidence.points or self.as_written:
            return []
        if self.source_frame is None:
            raise UserError(
                f"The answers of {dataset} hold points, and nothing says which frame they are in.\n"
                f"{self.evidence}\nDeclare it with one of:\n{FRAME_CHOICES}"
            )
        if self.evidence.contradicts(self.source_frame):
            raise UserError(f"The points of {dataset} do not fit {self._name}.\n{self.evidence}")
        if self.evidence.casts_doubt_on(self.source_frame):
            return [f"{dataset}: are these points really {self._name}?\n{self.evidence}"]
        if self.written_frame in (None, self.source_frame):
            return []
        return [
            f"{dataset}: points are rewritten from {FLAG_VALUES[self.source_frame]} to {_WORDS[self.written_frame]}"
        ]


def answer_box(text: str, points: Sequence[tuple[float, float]]) -> Box | None:
    """Where an answer's two points are the corners of its target, and not the ends of a stroke."""
    if len(points) != 2 or (dialect := detect_dialect(text)) is None:
        return None
    box = Box(*points[0], *points[1])
    actions = dialect.parse(text, scale_of("pixels", NOMINAL_SIZE)).actions
    is_box = len(actions) == 1 and actions[0].end is None and box.left < box.right and box.top < box.bottom
    return box if is_box and actions[0].point and math.dist(actions[0].point, box.centre) < 1e-6 else None


_announced = functools.lru_cache(maxsize=256)(announced_frame)


def check_prompt(text: str, written: Frame | None, where: str) -> None:
    """Stop where a prompt asks for one frame and the model's points are in another."""
    if written is not None and (announced := _announced(text)) not in (None, written):
        raise UserError(
            f"{where}: the prompt announces points in {announced}, but the model writes {_WORDS[written]}, so prompt "
            f"and labels would disagree. Pass --reply_coordinates {announced}, or take the frame out of the prompt."
        )

"""What a chat row's last answer does, so that a model's reply can be scored against it."""

from vlsft.data.chat.cells import Row
from vlsft.data.chat.coordinates import answer_box
from vlsft.data.chat.objects import numbers_of
from vlsft.gui.actions import Target
from vlsft.gui.dialects import Dialect, ParseError
from vlsft.gui.frames import Scale, scale_of
from vlsft.gui.geometry import Box, Point, clamp
from vlsft.gui.points import find_points

_GROUP_COLUMNS = ("source", "platform", "ui_type", "data_type", "data_source")


def read_target(answer: str, dialect: Dialect, scale: Scale, row: Row) -> Target | None:
    try:
        actions = dialect.parse(answer, scale).actions
    except ParseError:
        return None
    box = None
    # A stroke's `bbox_norm` is its hull, and no target.
    if tap := next((action.point for action in actions if action.point and not action.end), None):
        box = _row_box(row, scale, tap)
        if box is None and (written := answer_box(answer, find_points(answer))):
            box = _in_pixels(written, scale)
    groups = {name: row[name] for name in _GROUP_COLUMNS if isinstance(row.get(name), str)}
    return Target(actions, scale.source, (box,) if box else (), groups=groups)


def _row_box(row: Row, scale: Scale, tap: Point) -> Box | None:
    """Files write `bbox_norm` in the answer's frame, in 0-1000 or in 0-1. The reading that holds the tap is theirs."""
    if "bbox_norm" not in row or not any(numbers := numbers_of(row["bbox_norm"], "`bbox_norm`")):
        return None
    if len(numbers) != 4:
        raise ValueError(f"`bbox_norm` has {len(numbers)} numbers, and must have 4")
    slack = max(scale.source) / 1000  # both were rounded
    for reading in (scale, scale_of("norm1000", scale.source), scale_of("norm1", scale.source)):
        box = _in_pixels(Box(*numbers), reading)
        if box.area > 0 and Box(box.left - slack, box.top - slack, box.right + slack, box.bottom + slack).holds(tap):
            return Box(min(box.left, tap.x), min(box.top, tap.y), max(box.right, tap.x), max(box.bottom, tap.y))
    return None


def _in_pixels(box: Box, scale: Scale) -> Box:
    corners = (scale.read(box.left, box.top), scale.read(box.right, box.bottom))
    return Box(*(side for corner in corners for side in clamp(corner, scale.source)))

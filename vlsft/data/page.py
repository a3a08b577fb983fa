"""Self-contained HTML pages of screenshots with actions drawn on them. They hold no script and fetch nothing."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from vlsft.data.images import open_screenshot
from vlsft.data.sample import Screenshot
from vlsft.errors import VlsftError
from vlsft.gui.actions import Action, Direction
from vlsft.gui.geometry import Box, Point, Size

THUMBNAIL_SIDE = 720
_TRAVEL = {Direction.UP: (0, -1), Direction.DOWN: (0, 1), Direction.LEFT: (-1, 0), Direction.RIGHT: (1, 0)}


@dataclass(frozen=True)
class Marks:
    """Actions and boxes in one colour, in pixels of the source screenshot: truth is green, and a reply magenta."""

    style: Literal["truth", "reply"]
    actions: Sequence[Action] = ()
    boxes: Sequence[Box] = ()


def render_page(package: str, template: str, **context: Any) -> str:
    """Render `pages/TEMPLATE` of a package. It may extend "page.html" and import `screen` from "screen.html"."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "pages"), PackageLoader("vlsft.data", "pages")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(picture_uri=_picture_uri, stroke_of=stroke_of, thumbnail=_thumbnail_size)
    return environment.get_template(template).render(**context)


def _thumbnail_size(source: Size) -> Size:
    shrink = min(1.0, THUMBNAIL_SIDE / max(source))
    return Size(*(max(1, round(side * shrink)) for side in source))


@lru_cache(8)
def _picture_uri(screenshot: Screenshot, size: Size) -> str | None:
    """None for a screenshot that is not on this machine."""
    try:
        image = open_screenshot(screenshot)
    except VlsftError:
        return None
    encoded = io.BytesIO()
    image.resize(size, reducing_gap=1).save(encoded, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def stroke_of(action: Action, screen: Size) -> tuple[Point, Point] | None:
    """The finger's path. A scroll that gives only a direction is drawn from its point, or across the middle."""
    if action.point is not None and action.end is not None:
        return action.point, action.end
    if action.direction is None:
        return None
    across, down = (step * min(screen) / 4 for step in _TRAVEL[action.direction])
    start = action.point or Point((screen.width - across) / 2, (screen.height - down) / 2)
    return start, Point(start.x + across, start.y + down)

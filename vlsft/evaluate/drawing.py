"""A screenshot with actions drawn on it, as a picture."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from vlsft.data.images import open_screenshot
from vlsft.data.page import stroke_of
from vlsft.data.sample import Screenshot
from vlsft.gui.actions import Action

COLOUR = "#ee1199"


def draw_actions(screenshot: Screenshot, actions: Sequence[Action]) -> Image.Image:
    image = open_screenshot(screenshot)
    pen, unit = ImageDraw.Draw(image), max(screenshot.size) / 100
    width = max(2, round(unit / 3))
    for action in actions:
        if stroke := stroke_of(action, screenshot.size):
            start, end = stroke
            pen.line(stroke, COLOUR, width)
            heading = math.degrees(math.atan2(end.x - start.x, end.y - start.y))
            pen.regular_polygon((*end, 1.2 * unit), 3, heading + 180, COLOUR)
        if action.point:
            pen.circle(action.point, 1.5 * unit, outline=COLOUR, width=width)
            pen.circle(action.point, width, COLOUR)
    return image

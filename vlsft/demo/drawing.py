"""The parts of a drawn phone screen. Only Pillow's built-in font is used."""

from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from vlsft.gui.geometry import Size

SCREEN = Size(360, 720)
SMOOTHING = 4  # shapes are drawn this much larger and then reduced, since Pillow does not anti-alias
WHITE = "#ffffff"
ALERT = "#ff2d2d"

Shapes = tuple[tuple[str, tuple[int, ...]], ...]

# Each app's colour and glyph, on a square of 100. No app is red: red marks what is unread.
APPS: dict[str, tuple[str, Shapes]] = {
    "Mail": ("#2f80ed", (("frame", (22, 30, 78, 70)), ("line", (24, 33, 50, 54, 76, 33)))),
    "Chat": ("#27ae60", (("ellipse", (22, 25, 78, 69)), ("polygon", (32, 60, 27, 78, 50, 66)))),
    "Camera": ("#4f5b6b", (("frame", (20, 32, 80, 73)), ("ring", (38, 40, 62, 64)), ("line", (38, 28, 62, 28)))),
    "Clock": ("#222b3a", (("ring", (20, 20, 80, 80)), ("line", (50, 32, 50, 52, 63, 59)))),
    "Music": ("#8e5cf0", (("ellipse", (29, 56, 53, 77)), ("line", (50, 66, 50, 26, 70, 34)))),
    "Video": ("#5546d6", (("polygon", (37, 27, 37, 73, 75, 50)),)),
    "Notes": ("#e3b008", (("line", (27, 34, 73, 34)), ("line", (27, 50, 73, 50)), ("line", (27, 66, 56, 66)))),
    "Maps": ("#12a594", (("polygon", (50, 22, 72, 76, 50, 63, 28, 76)),)),
    "Photos": ("#56b4e9", (("polygon", (20, 72, 42, 40, 56, 60, 65, 50, 80, 72)), ("ellipse", (60, 25, 75, 40)))),
    "Search": ("#3867d6", (("ring", (24, 24, 64, 64)), ("line", (58, 58, 76, 76)))),
    "Tasks": ("#6ab04c", (("line", (27, 52, 43, 68, 74, 33)),)),
    "Stocks": ("#1e3a5f", (("line", (22, 70, 41, 46, 56, 59, 78, 30)),)),
    "Home": ("#c99a2e", (("polygon", (50, 22, 80, 50, 71, 50, 71, 76, 29, 76, 29, 50, 20, 50)),)),
    "Wallet": ("#34495e", (("frame", (20, 30, 80, 70)), ("line", (22, 45, 78, 45)))),
    "People": ("#7f8fa6", (("ellipse", (37, 22, 63, 48)), ("ellipse", (26, 53, 74, 79)))),
    "Weather": ("#1ba0e1", (("ellipse", (20, 46, 80, 72)), ("ellipse", (35, 29, 69, 63)))),
    "Files": ("#0f7b8a", (("polygon", (22, 29, 44, 29, 51, 38, 78, 38, 78, 72, 22, 72)),)),
    "Health": ("#2bbf8f", (("line", (50, 27, 50, 73)), ("line", (27, 50, 73, 50)))),
    "Power": ("#5d9c1f", (("polygon", (57, 19, 30, 55, 47, 55, 43, 81, 70, 44, 53, 44)),)),
    "Radio": ("#6c5b9e", (("ring", (21, 21, 79, 79)), ("ellipse", (40, 40, 60, 60)))),
}


@cache
def font(size: int) -> Any:
    return ImageFont.load_default(size)


def place(screen: Image.Image, sprite: Image.Image, x: int, y: int) -> None:
    """Puts the middle of `sprite` at (x, y)."""
    screen.paste(sprite, (x - sprite.width // 2, y - sprite.height // 2), sprite)


@cache
def words(text: str, size: int, colour: str = WHITE) -> Image.Image:
    sprite = Image.new("RGBA", (int(font(size).getlength(text)) + 2, size * 3 // 2), colour + "00")
    ImageDraw.Draw(sprite).text((1, sprite.height / 2), text, colour, font(size), anchor="lm")
    return sprite


@cache
def panel(width: int, height: int, radius: int, colour: str) -> Image.Image:
    large = Image.new("RGBA", (width * SMOOTHING, height * SMOOTHING))
    ImageDraw.Draw(large).rounded_rectangle((0, 0, large.width - 1, large.height - 1), radius * SMOOTHING, colour)
    return large.reduce(SMOOTHING)


@cache
def icon(app: str, side: int) -> Image.Image:
    colour, shapes = APPS[app]
    large = panel(100 * SMOOTHING // 2, 100 * SMOOTHING // 2, 12 * SMOOTHING, WHITE).copy()
    draw, unit = ImageDraw.Draw(large), large.width // 100
    for shape, numbers in shapes:
        at = [number * unit for number in numbers]
        match shape:
            case "line":
                draw.line(at, colour, 7 * unit, "curve")
            case "ring":
                draw.ellipse(at, None, colour, 6 * unit)
            case "frame":
                draw.rounded_rectangle(at, 6 * unit, None, colour, 6 * unit)
            case _:
                getattr(draw, shape)(at, colour)
    return large.resize((side, side), Image.Resampling.LANCZOS)


def status_bar(screen: Image.Image, time: str, colour: str = WHITE) -> None:
    place(screen, words(time, 14, colour), 38, 18)
    for bar in range(4):
        place(screen, panel(3, 4 + 2 * bar, 1, colour), 290 + 5 * bar, 21 - bar)
    place(screen, panel(22, 11, 3, colour), 328, 18)
    place(screen, panel(120, 4, 2, colour), SCREEN.width // 2, SCREEN.height - 10)


def clock_time(minutes: int) -> str:
    return f"{minutes // 60 % 12 + 1}:{minutes % 60:02}"


def blank_screen() -> Image.Image:
    return Image.new("RGB", SCREEN, "#808080")

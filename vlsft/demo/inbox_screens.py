"""The demo's episodes: find the app with a red badge, open it, and tap the unread message.

Every episode has the same goal, so only the screenshot tells the model what to do.
"""

import random
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jsonlines
from PIL import Image

from vlsft.demo.drawing import ALERT, APPS, SCREEN, blank_screen, clock_time, icon, panel, place, status_bar, words

GOAL = "Read the new message."
TEMPLATE = """\
name: demo
goal: goal
episode: episode
steps: steps
image: screenshot
frame: pixels
action: action
actions:
  tap: click
  swipe: {do: scroll, direction: left}
scroll: finger
box: {path: box, form: xyxy}
groups: {screen: screen}
"""

CELL = 90
ICON_PLACES = [(CELL // 2 + CELL * column, CELL // 2 + CELL * row) for row in range(2, 7) for column in range(4)]
CARD_HEIGHTS = [CELL // 2 + CELL * row for row in range(1, 7)]
SWIPE_SHARE = 0.25  # of episodes, in which the badge is on the second page
# A small model has no sense of absolute position, so it reads it from the wallpaper's colour.
WALLPAPER_CORNERS = ("#1b1464", "#8e2de2", "#00b4b4", "#f7b267")

SENDERS = ("Bank", "Book club", "Dentist", "Family", "Football", "Gym", "Library", "Neighbours", "Office", "School")
SUBJECTS = ("See you at noon", "Your order has shipped", "Photos from Sunday", "Tickets attached", "Running late")

Step = tuple[Image.Image, dict[str, Any]]


def write_episodes(file: Path, episodes: int, seed: int, blank: bool = False) -> None:
    """A JSONL file in the form of `TEMPLATE`, and its screenshots in a folder of the same name."""
    rng, folder = random.Random(seed), file.with_suffix("")
    folder.mkdir(parents=True)
    with jsonlines.open(file, "w") as lines:
        for episode in range(1, episodes + 1):
            steps = []
            for number, (screen, step) in enumerate(_episode(rng), 1):
                name = f"{episode}-{number}.jpg"
                (blank_screen() if blank else screen).save(folder / name, quality=90)
                steps.append({"screenshot": f"{folder.name}/{name}", **step})
            lines.write({"episode": f"{folder.name}-{episode}", "goal": GOAL, "steps": steps})


def _episode(rng: random.Random) -> Iterator[Step]:
    time = clock_time(rng.randrange(720))
    if rng.random() < SWIPE_SHARE:
        yield _home(rng.sample(list(APPS), len(APPS)), time), {"screen": "no badge", "action": "swipe"}
    apps = rng.sample(list(APPS), len(APPS))
    app, (x, y) = rng.choice(list(zip(apps, ICON_PLACES, strict=True)))
    screen = _home(apps, time)
    _badge(screen, x + 23, y - 25)
    yield screen, {"screen": "home", "action": "tap", "box": [x - 35, y - 40, x + 35, y + 40]}
    yield _inbox(rng, time, app)


@cache
def _wallpaper() -> Image.Image:
    corners = Image.new("RGB", (2, 2))
    for at, colour in enumerate(WALLPAPER_CORNERS):
        corners.paste(colour, (at % 2, at // 2, at % 2 + 1, at // 2 + 1))
    return corners.resize(SCREEN, Image.Resampling.BILINEAR, box=(0.5, 0.5, 1.5, 1.5))


def _badge(screen: Image.Image, x: int, y: int) -> None:
    place(screen, panel(32, 32, 16, ALERT), x, y)
    place(screen, words("1", 19), x, y)


def _home(apps: list[str], time: str) -> Image.Image:
    screen = _wallpaper().copy()
    status_bar(screen, time)
    place(screen, words(time, 64), SCREEN.width // 2, 102)
    for app, (x, y) in zip(apps, ICON_PLACES, strict=True):
        place(screen, icon(app, 54), x, y - 6)
        place(screen, words(app, 13), x, y + 32)
    place(screen, panel(320, 40, 20, "#ffffff55"), SCREEN.width // 2, 668)
    place(screen, words("Search", 16), SCREEN.width // 2, 668)
    return screen


def _inbox(rng: random.Random, time: str, app: str) -> Step:
    screen = _wallpaper().copy()
    status_bar(screen, time)
    place(screen, words(app, 26), SCREEN.width // 2, 62)
    heights = CARD_HEIGHTS[: rng.randint(4, len(CARD_HEIGHTS))]
    for y, sender in zip(heights, rng.sample(SENDERS, len(heights)), strict=True):
        place(screen, panel(332, 78, 18, "#00000048"), SCREEN.width // 2, y)
        place(screen, panel(44, 44, 22, rng.choice(list(APPS.values()))[0]), 48, y)
        place(screen, words(sender[0], 22), 48, y)
        for line, down in ((words(sender, 18), -12), (words(rng.choice(SUBJECTS), 14, "#e4e4f0"), 13)):
            place(screen, line, 82 + line.width // 2, y + down)
    y = rng.choice(heights)
    _badge(screen, 315, y)
    return screen, {"screen": "inbox", "action": "tap", "box": [14, y - 39, 346, y + 39]}

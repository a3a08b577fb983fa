"""Screens of buttons that differ only in their labels, so a model must read to find the one it is asked for.

usage: python -m vlsft.demo.label_screens --output_dir FOLDER

It writes FOLDER/train.jsonl and FOLDER/held_out.jsonl in ScreenSpot-Pro's form, which `--dataset` recognises.
No label of the held-out screens is on a training screen.
"""

import random
import sys
from collections.abc import Sequence
from pathlib import Path

import jsonlines
from PIL import Image

from vlsft.console import say
from vlsft.demo.drawing import SCREEN, blank_screen, clock_time, panel, place, status_bar, words
from vlsft.demo.folder import claim_folder
from vlsft.errors import VlsftError
from vlsft.options.demo import LabelScreenOptions
from vlsft.options.parse import parse_options

LABELS = """
    Account Alarm Albums Archive Backup Battery Billing Books Browser Calendar Camera Cart Clock Cloud Contacts
    Delete Display Download Drafts Events Export Family Files Filter Flights Folders Friends Gallery Games Groups
    Health Help History Hotels Inbox Keyboard Language Library Location Maps Movies Music Network News Notes
    Offers Orders Password Payment Photos Podcasts Print Privacy Profile Radio Recipes Reports Search Security Share
    Shop Sound Sports Storage Support Tickets Timer Travel Trash Updates Upload Videos Voice Wallet Weather Widgets
""".split()  # noqa: SIM905
HELD_OUT_LABELS = LABELS[::4]
TRAINING_LABELS = [label for label in LABELS if label not in HELD_OUT_LABELS]

BUTTON_WIDTH, BUTTON_HEIGHT = 168, 150
BUTTON_PLACES = [(x, y) for y in (225, 405, 585) for x in (90, 270)]
THEMES = (("#f2f4f8", "#d6e2fb", "#14213d"), ("#fbf7ef", "#f3dfb8", "#33260b"), ("#14171f", "#2c3446", "#f4f6fb"))


def write_label_screens(file: Path, screens: int, labels: Sequence[str], seed: int, blank: bool = False) -> None:
    """A row for every button, so the rows of one screen can share its computation (--group_size 6)."""
    rng, folder = random.Random(seed), file.with_suffix("")
    folder.mkdir(parents=True)
    with jsonlines.open(file, "w") as lines:
        for number in range(1, screens + 1):
            buttons = dict(zip(rng.sample(labels, len(BUTTON_PLACES)), BUTTON_PLACES, strict=True))
            screen = _menu(rng, buttons)
            (blank_screen() if blank else screen).save(folder / f"{number}.png")
            for label, (x, y) in sorted(buttons.items()):
                across, down = BUTTON_WIDTH // 2, BUTTON_HEIGHT // 2
                row = {
                    "id": f"{folder.name}-{number}-{label}",
                    "img_filename": f"{folder.name}/{number}.png",
                    "img_size": list(SCREEN),
                    "instruction": f"Tap {label}.",
                    "bbox": [x - across, y - down, x + across, y + down],
                    "ui_type": "text",
                }
                lines.write(row)


def _menu(rng: random.Random, buttons: dict[str, tuple[int, int]]) -> Image.Image:
    background, button, ink = rng.choice(THEMES)
    screen = Image.new("RGB", SCREEN, background)
    status_bar(screen, clock_time(rng.randrange(720)), ink)
    place(screen, words("Menu", 30, ink), SCREEN.width // 2, 72)
    for label, (x, y) in buttons.items():
        place(screen, panel(BUTTON_WIDTH, BUTTON_HEIGHT, 22, button), x, y)
        place(screen, words(label, 32, ink), x, y)
    return screen


def main(argv: list[str]) -> None:
    options = parse_options(LabelScreenOptions, argv, prog="python -m vlsft.demo.label_screens")
    folder = claim_folder(options.output_dir)
    write_label_screens(folder / "train.jsonl", options.screens, TRAINING_LABELS, 2 * options.seed, options.blank)
    write_label_screens(
        folder / "held_out.jsonl", options.held_out_screens, HELD_OUT_LABELS, 2 * options.seed + 1, options.blank
    )
    say(f"Wrote train.jsonl and held_out.jsonl in {folder}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except VlsftError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)

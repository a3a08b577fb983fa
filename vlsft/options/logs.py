"""Arguments of `vlsft logs`. Plain argparse, because loading pydantic would double its start-up time."""

import argparse
from pathlib import Path

from vlsft.options.parser import Parser

_RUN = "a run or checkpoint folder, an output folder (its newest run), a logging.jsonl or a trainer_state.json"


def _row_count(text: str) -> int | None:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor 'all'")
    return None if text == "all" else int(text)


def _image_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg"):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png or .svg")
    return Path(text)


def logs_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="vlsft logs", description="Read the logs of vlsft, ms-swift and transformers runs.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, runs: int | str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        added.add_argument("runs", nargs=runs, type=lambda text: Path(text).expanduser(), metavar="RUN", help=_RUN)
        return added

    tail = command("tail", "show the step table", 1)
    tail.add_argument("-f", "--follow", action="store_true", help="wait for new lines until the run ends")
    tail.add_argument("-n", "--lines", type=_row_count, default=20, metavar="N", help="rows to show, or 'all' (20)")
    summary = command("summary", "give a run's status, losses, speed, memory and spikes", 1)
    plot = command("plot", "draw one run, or several together", "+")
    plot.add_argument("-o", "--output", type=_image_path, required=True, metavar="FILE", help="a .png or .svg file")
    compare = command("compare", "put runs side by side, with the options that differ", "+")
    for each in (summary, compare):
        each.add_argument("--json", action="store_true", help="print JSON")
    return parser

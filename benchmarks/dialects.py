"""CPU time of writing, parsing and rewriting replies, and how it grows on degenerate ones.

usage: python benchmarks/dialects.py
"""

import contextlib
import time

from vlsft.gui.actions import Action, Kind, Reply
from vlsft.gui.dialects import DIALECTS, ParseError, detect_dialect
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.gui.points import announced_frame, rewrite_points

PIXELS, THOUSANDTHS = (scale_of(frame, Size(1080, 2400)) for frame in ("pixels", "norm1000"))
PIECES = [
    *(
        " ",
        "\n",
        "a",
        "A",
        "1",
        "(",
        "1 ",
        "1,2;",
        "(1,2),",
        "(1,2) ",
        "x=1,",
        "x=1,y=2;",
        "1,2 text='",
        "\\",
        "'",
        '"',
    ),
    *(
        "Action: ",
        "click(1,2)\n",
        "CLICK [[1,2]]\n",
        "1,2 TYPE [",
        "<think>",
        "<tool_call>",
        '{"x":1,"y":2}',
        "0-1 point ",
    ),
    *(
        '1,2 "text":"',
        "1,2 keys=['a',",
        "1,2 type('",
        "1,2 text= '",
        "import ",
        "<point>",
        "'>",
        'alt="',
        "<ref>",
        "# Code:\n",
    ),
]
STARTS = ["", "Action: type(text='", "TYPE ", "pyautogui.click(1,2)\n", "click(1,"]


def cpu_seconds(work, texts):
    start = time.process_time()
    for text in texts:
        work(text)
    return time.process_time() - start


def rewrite(text):
    return rewrite_points(text, PIXELS, THOUSANDTHS)


def everything(text):
    for dialect in DIALECTS.values():
        with contextlib.suppress(ParseError):
            dialect.parse(text, PIXELS)
    rewrite(text)
    announced_frame(text)


def ordinary_replies():
    replies = [Reply((Action(Kind.CLICK, Point(n % 1080, n)),), "The search box is at the top.") for n in range(1000)]
    print("| microseconds a reply | write | parse | detect | rewrite |\n|---|---|---|---|---|")
    for name, dialect in DIALECTS.items():
        texts = [dialect.write(reply, PIXELS) for reply in replies]
        seconds = [
            cpu_seconds(lambda reply, dialect=dialect: dialect.write(reply, PIXELS), replies),
            cpu_seconds(lambda text, dialect=dialect: dialect.parse(text, PIXELS), texts),
            cpu_seconds(detect_dialect, texts),
            cpu_seconds(rewrite, texts),
        ]
        print(f"| {name} |", " | ".join(f"{total * 1000:.0f}" for total in seconds), "|")


def degenerate_replies():
    print("\n| slowest, through all parsers and the rewriter | 2,000 characters | 20,000 |\n|---|---|---|")
    rows = [
        ([cpu_seconds(everything, [start + piece * (size // len(piece))]) for size in (2000, 20_000)], start, piece)
        for start in STARTS
        for piece in PIECES
    ]
    for (short, long), start, piece in sorted(rows, key=lambda row: -row[0][1])[:8]:
        print(f"| `{start!r}` + `{piece!r}` repeated | {short * 1000:.0f} ms | {long * 1000:.0f} ms |")


if __name__ == "__main__":
    ordinary_replies()
    degenerate_replies()

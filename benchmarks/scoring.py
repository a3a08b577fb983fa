"""Time `vlsft eval --predictions` as a whole command, on episodes of phone steps with every kind of miss.

usage: python benchmarks/scoring.py [SAMPLES]
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw

SCREEN = (1080, 2400)
STEPS = 10
DISTINCT_PICTURES = 20


def draw_screen(path: Path, rng: random.Random) -> None:
    image = Image.new("RGB", SCREEN, "white")
    pen = ImageDraw.Draw(image)
    for top in range(0, SCREEN[1], 120):
        pen.rectangle([30, top, rng.randrange(300, SCREEN[0]), top + 100], fill=tuple(rng.choices(range(256), k=3)))
        pen.text((50, top + 20), f"Item {rng.random()}", fill="black", font_size=48)
    image.save(path)


def reply_to(x: int, y: int, rng: random.Random) -> str:
    right, missed = ({"action": "click", "coordinate": point} for point in ([x, y], [x // 2, y // 3]))
    arguments = rng.choices([right, missed, {"action": "type", "text": "coffee"}, None], [70, 20, 5, 5])[0]
    call = json.dumps({"name": "mobile_use", "arguments": arguments})
    return f"Thought: The next item is in view.\n<tool_call>\n{call}\n</tool_call>" if arguments else call[:20]


def write_data(folder: Path, samples: int) -> list[str]:
    """AMEX's form. Returns the names of the screenshots."""
    rng, names = random.Random(0), []
    with (folder / "episodes.jsonl").open("w") as episodes, (folder / "replies.jsonl").open("w") as replies:
        for episode in range(samples // STEPS):
            steps = []
            for number in range(1, STEPS + 1):
                point = [rng.randrange(1, side) for side in SCREEN]
                names.append(f"e{episode}-{number}.png")
                step = {"step_id": number, "action": "TAP", "touch_coord": point, "lift_coord": point}
                steps.append(step | {"device_dim": SCREEN, "image_path": names[-1]})
                print(json.dumps({"id": f"e{episode}/{number}", "response": reply_to(*point, rng)}), file=replies)
            record = {"episode_id": f"e{episode}", "instruction": f"Order item {episode}.", "steps": steps}
            print(json.dumps(record), file=episodes)
    return names


def time_command(folder: Path, label: str, cache: str) -> None:
    output = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "vlsft", "eval", "--dataset", folder / "episodes.jsonl", "--output_dir", output]
    command += [
        "--predictions",
        folder / "replies.jsonl",
        "--dialect",
        "qwen_tool_call",
        "--reply_coordinates",
        "pixels",
    ]
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | {"VLSFT_CACHE": str(folder / cache)}, capture_output=True, text=True
    )
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stderr[:2000])
    summary = json.loads((output / "summary.json").read_text())
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"{label}: {seconds:.2f} s ({cpu:.2f} s of CPU, peak {after.ru_maxrss / 1024:.0f} MiB); "
        f"{summary['correct']:,} of {summary['samples']:,} correct; "
        f"report {(output / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def main(samples: int = 10_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        names = write_data(folder, samples)
        time_command(folder, "without screenshots", "cache-a")
        (shots := folder / "screenshot").mkdir()
        rng = random.Random(1)
        for index, name in enumerate(names):
            if index < DISTINCT_PICTURES:
                draw_screen(shots / name, rng)
            else:
                os.link(shots / names[index % DISTINCT_PICTURES], shots / name)
        time_command(folder, "with a screenshot each, first run", "cache-b")
        time_command(folder, "with a screenshot each, data cached", "cache-b")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

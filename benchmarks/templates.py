"""CPU time and memory to load a download laid out like AMEX, with an element file and a screenshot for every step.

python benchmarks/templates.py 40000
"""

import argparse
import io
import json
import os
import resource
import tempfile
import time
from pathlib import Path

from PIL import Image

from vlsft.data.convention import Convention
from vlsft.data.load import load_samples
from vlsft.gui.resize import AreaLimits
from vlsft.options.data import DataOptions

STEPS_AN_EPISODE = 13
WIDGETS = 30


def write_download(root: Path, steps: int) -> None:
    for folder in ("instruction_anno", "element_anno", "screenshot"):
        (root / folder).mkdir(parents=True)
    picture = io.BytesIO()
    Image.new("1", (1080, 2400)).save(picture, "PNG")
    widgets = [{"bbox": [0, 80 * at, 1080, 80 * at + 80], "xml_desc": ["row"]} for at in range(WIDGETS)]
    elements = json.dumps({"clickable_elements": widgets})
    for first in range(0, steps, STEPS_AN_EPISODE):
        listed = []
        for number in range(1, min(STEPS_AN_EPISODE, steps - first) + 1):
            (root / f"screenshot/{first}-{number}.png").write_bytes(picture.getvalue())
            (root / f"element_anno/{first}-{number}.json").write_text(elements)
            touch = [(first + number) % 1000 + 2, 150 * number]
            action, lift = ("TAP", touch) if number % 3 else ("SWIPE", [540, 10])
            step = {"step_id": number, "action": action, "touch_coord": touch, "lift_coord": lift}
            listed.append(step | {"device_dim": [1080, 2400], "image_path": f"{first}-{number}.png"})
        episode = {"episode_id": str(first), "instruction": f"Order chair {first}", "steps": listed}
        (root / f"instruction_anno/{first}.json").write_text(json.dumps(episode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VLSFT_CACHE"] = f"{scratch}/cache"
        write_download(root := Path(scratch, "AMEX"), steps)
        time.sleep(2)  # files that were only just written are not cached
        for start in ("first", "second"):
            began = time.process_time()
            loaded = load_samples([str(root)], DataOptions(), Convention("resized"), AreaLimits(28, 3136, 12_845_056))
            seconds, boxes = time.process_time() - began, sum(bool(one.target.boxes) for one in loaded.samples)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(f"{start} start: {len(loaded.samples)} samples, {boxes} boxes, {seconds:.1f} s of CPU, {peak} MiB")
            del loaded


if __name__ == "__main__":
    main()

"""Time and memory of checking chat rows with distinct screenshots, at a first and a second start.

    python benchmarks/data_check.py [--rows 40000 400000] [--picture_kb 20] [--folder DIR]

Each start is a fresh process, and includes its imports. The pictures were just written, so the system has them in
memory: a cold disk adds its own time to a first start.
"""

import argparse
import io
import json
import os
import random
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

from PIL import Image

SYSTEM = "You operate a phone. Look at the screenshot and choose the next action. " * 45


def screenshot(kilobytes: int) -> bytes:
    image = Image.new("L", (1080, 2400), "white")
    rows = max(1, kilobytes * 1024 // 1080 - 4)
    image.paste(Image.frombytes("L", (1080, rows), random.Random(0).randbytes(1080 * rows)))
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write_rows(folder: Path, rows: int, kilobytes: int) -> Path:
    picture, rng = screenshot(kilobytes), random.Random(0)
    with (folder / "rows.jsonl").open("w") as stream:
        for row in range(rows):
            path = folder / "images" / str(row // 1000) / f"{row}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            chunk = b"tEXtrow\0%d" % row  # makes each file's content its own
            framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            path.write_bytes(picture[:33] + framed + picture[33:])
            taps = [f"click(start_box='({rng.randrange(1080)},{rng.randrange(2400)})')" for _ in range(3)]
            messages = [
                {"role": "system", "content": SYSTEM},
                {"role": "user", "content": f"<image>Goal: finish task {row}. History: {'; '.join(taps[1:])}"},
                {"role": "assistant", "content": f"Action: {taps[0]}"},
            ]
            print(json.dumps({"messages": messages, "images": [str(path.relative_to(folder))]}), file=stream)
    return folder / "rows.jsonl"


def start(file: str) -> None:
    from vlsft.data.convention import Convention
    from vlsft.data.load import load_samples
    from vlsft.gui.resize import AreaLimits
    from vlsft.options.data import DataOptions

    resize = AreaLimits(28, 3136, 1003520)
    loaded = load_samples([file], DataOptions(coordinates="pixels"), Convention(frame="resized"), resize)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(len(loaded.samples), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[40_000, 400_000])
    parser.add_argument("--picture_kb", type=int, default=20)
    parser.add_argument("--folder", help="where the pictures are written, and then removed")
    parser.add_argument("--start", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.start:
        return start(arguments.start)
    print("| rows | start | wall (s) | CPU (s) | peak memory (MiB) |\n|---|---|---|---|---|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            file = write_rows(Path(folder), rows, arguments.picture_kb)
            command = [sys.executable, __file__, "--start", str(file)]
            for name in ("first", "second"):
                began = time.perf_counter()
                output = subprocess.check_output(command, env=os.environ | {"VLSFT_CACHE": f"{folder}/cache"})
                wall, (samples, cpu, memory) = time.perf_counter() - began, map(float, output.split())
                assert samples == rows
                print(f"| {rows:,} | {name} | {wall:.1f} | {cpu:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()

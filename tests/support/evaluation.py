"""Small grounding sets, and `vlsft eval` called in this process."""

import json
import random

from PIL import Image, ImageDraw

from vlsft.cli.main import main


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def grounding_set(folder, samples=6, *, per_screen=2, size=(216, 480), images=True, name="taps", seed=0):
    """In ScreenSpot-Pro's form. Returns the file and its records."""
    rng, records = random.Random(seed), []
    width, height = size
    for index in range(samples):
        left, top = rng.randrange(width * 3 // 4), rng.randrange(height * 7 // 8)
        records.append(
            {
                "id": f"s{index}",
                "img_filename": f"{name}{index // per_screen}.png",
                "instruction": f"open item {index}",
                "bbox": [left, top, left + width // 5, top + height // 16],
                "img_size": size,
                "ui_type": ("text", "icon")[index % 2],
                "platform": "android",
            }
        )
    for start in range(0, samples if images else 0, per_screen):
        image = Image.new("RGB", size, tuple(rng.choices(range(160, 256), k=3)))
        for record in records[start : start + per_screen]:
            ImageDraw.Draw(image).rectangle(record["bbox"], fill=tuple(rng.choices(range(128), k=3)))
        image.save(folder / records[start]["img_filename"], compress_level=1)
    return write_lines(folder / f"{name}.jsonl", records), records


def centre(record):
    left, top, right, bottom = record["bbox"]
    return (left + right) // 2, (top + bottom) // 2


def tap(x, y):
    return json.dumps({"action": "click", "point": [x, y]})


def vlsft(*words):
    return main([str(word) for word in words])


def evaluate(output, *flags):
    """The summary of a run that must succeed."""
    assert vlsft("eval", "--output_dir", output, *flags) == 0
    return json.loads((output / "summary.json").read_text())


def saved_flags(dataset, replies, file, frame="pixels"):
    """`replies` maps ids to texts."""
    write_lines(file, ({"id": key, "response": text} for key, text in replies.items()))
    return "--dataset", dataset, "--predictions", file, "--reply_coordinates", frame


def score_saved(output, dataset, replies, *flags, frame="pixels"):
    return evaluate(output, *saved_flags(dataset, replies, output.with_suffix(".replies.jsonl"), frame), *flags)

"""Writes the two files beside it with other people's code: `pip install tfrecord android-env`, then run it."""

import gzip
import io
import json
from pathlib import Path

from android_env.proto.a11y.android_accessibility_forest_pb2 import AndroidAccessibilityForest
from PIL import Image
from tfrecord.writer import TFRecordWriter


def png(shade):
    stream = io.BytesIO()
    Image.new("RGB", (108, 240), (shade, 0, 0)).save(stream, "PNG")
    return stream.getvalue()


def forest():
    message = AndroidAccessibilityForest()
    tree = message.windows.add(title="app").tree
    for corners, clickable, visible in [
        ((0, 0, 108, 240), True, True),
        ((10, 20, 90, 60), True, True),
        ((40, 30, 70, 50), False, True),
        ((49, 39, 51, 41), True, False),
    ]:
        node = tree.nodes.add(text="label", is_clickable=clickable, is_visible_to_user=visible)
        bounds = node.bounds_in_screen
        bounds.left, bounds.top, bounds.right, bounds.bottom = corners
    return message.SerializeToString()


def episode(number, goal, actions):
    screens = len(actions) + 1
    return {
        "episode_id": (number, "int"),
        "goal": (goal.encode(), "byte"),
        "screenshots": ([png(number + at) for at in range(screens)], "byte"),
        "accessibility_trees": ([forest()] * screens, "byte"),
        "screenshot_widths": ([108] * screens, "int"),
        "screenshot_heights": ([240] * screens, "int"),
        "actions": ([json.dumps(action).encode() for action in actions], "byte"),
        "step_instructions": ([f"step {at}".encode() for at in range(len(actions))], "byte"),
    }


def step(number, code, touch=(-1, -1), lift=(-1, -1), text=""):
    picture = Image.new("RGB", (20, 40), "blue")
    picture.putpixel((15, 10), (255, 0, 0))
    return {
        "episode_id": (b"12172380859428428757", "byte"),
        "step_id": (number, "int"),
        "goal_info": (b"Search", "byte"),
        "image/encoded": (picture.tobytes(), "byte"),
        "image/width": (20, "int"),
        "image/height": (40, "int"),
        "image/channels": (3, "int"),
        "image/ui_annotations_positions": ([0.25, 0.5, 0.125, 0.25, 0.5, 0.0, 0.25, 0.5], "float"),
        "results/action_type": (code, "int"),
        "results/type_action": (text.encode(), "byte"),
        "results/yx_touch": (list(touch), "float"),
        "results/yx_lift": (list(lift), "float"),
    }


def write(name, examples):
    path = Path(__file__).with_name(name)
    writer = TFRecordWriter(str(path))
    for example in examples:
        writer.write(example)
    writer.close()
    path.write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    calls = [
        {"action_type": "click", "x": 50, "y": 40},
        {"action_type": "input_text", "text": "café"},
        {"action_type": "scroll", "direction": "down"},
    ]
    episodes = [episode(7, "Order a café crème", calls), episode(20, "Go back", [{"action_type": "navigate_back"}])]
    write("android_control-00000-of-00001", episodes)
    tap, swipe = step(0, 4, (0.25, 0.75), (0.26, 0.75)), step(1, 4, (0.75, 0.5), (0.25, 0.5))
    write("general-00000-of-00001", [step(2, 3, text="tea"), tap, swipe, step(3, 10)])

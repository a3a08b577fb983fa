"""On files that tfrecords/write.py made with the `tfrecord` package and android_env's own messages."""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.support.datasets import actions_of, read, save_json, steps_of
from vlsft.data.images import open_screenshot
from vlsft.data.sample import Problem
from vlsft.data.templates.tfrecord import is_tfrecord, read_tfrecord
from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.geometry import Box, Point

ANDROID_CONTROL = Path(__file__).parent / "tfrecords/android_control-00000-of-00001"
AITW = Path(__file__).parent / "tfrecords/general-00000-of-00001"


def test_android_control_has_a_step_for_each_action_and_boxes_from_the_tree():
    (long, short), problems = read(ANDROID_CONTROL)
    assert (problems, long.goal, short.id) == ([], "Order a café crème", "20")
    assert actions_of(long.steps + short.steps) == [
        Action(Kind.CLICK, Point(50, 40)),
        Action(Kind.TYPE, text="café"),
        Action(Kind.SCROLL, direction=Direction.UP),
        Action(Kind.SYSTEM_BUTTON, button=Button.BACK),
    ]
    tap = long.steps[0].target
    assert (tap.boxes, tap.elements) == ((Box(10, 20, 90, 60),), (Box(40, 30, 70, 50),))
    assert [open_screenshot(step.screenshot).getpixel((0, 0))[0] for step in long.steps] == [7, 8, 9]
    assert [step.instruction for step in long.steps] == ["step 0", "step 1", "step 2"]


def test_aitw_steps_are_ordered_and_the_tap_lands_on_its_raw_pixel():
    steps = steps_of(AITW)
    tap, swipe, typed, done = actions_of(steps)
    assert (tap.kind, swipe.direction, typed.text, done.kind) == (Kind.CLICK, Direction.UP, "tea", Kind.FINISHED)
    assert open_screenshot(steps[0].screenshot).getpixel(tuple(map(int, tap.point))) == (255, 0, 0)
    assert steps[0].target.elements == (Box(10, 10, 15, 15), Box(0, 20, 10, 30))
    assert (steps[0].id, steps[0].target.groups) == ("12172380859428428757/0", {"subset": "general"})


def test_a_split_is_chosen_by_name(tmp_path):
    file = Path(shutil.copy(ANDROID_CONTROL, tmp_path))
    save_json(tmp_path / "splits.json", {"train": [7], "validation": [], "test": [20]})
    assert [step.id for step in steps_of(file, "android_control:test")] == ["20/0"]


def test_plain_and_gzipped_files_read_alike_and_other_files_are_none(tmp_path):
    (plain := tmp_path / "plain").write_bytes(gzip.decompress(AITW.read_bytes()))
    (other := tmp_path / "a.gz").write_bytes(gzip.compress(b'{"messages": []}'))
    assert [record for _, record in read_tfrecord(plain)] == [record for _, record in read_tfrecord(AITW)]
    assert is_tfrecord(plain) and not is_tfrecord(other) and not is_tfrecord(Path(__file__))


def test_a_damaged_record_is_one_problem(tmp_path):
    content = bytearray(gzip.decompress(AITW.read_bytes()))
    content[100] ^= 1
    (file := tmp_path / "shard").write_bytes(content)
    first, *others = read_tfrecord(file)
    assert (first.record, "checksum" in first.cause, len(others)) == (1, True, 3)


@pytest.mark.parametrize("unpack", [bytes, gzip.decompress])
def test_a_cut_download_says_so(tmp_path, unpack):
    (file := tmp_path / "shard").write_bytes(unpack(AITW.read_bytes())[:-20])
    last = list(read_tfrecord(file))[-1]
    assert isinstance(last, Problem) and "cut short" in last.cause

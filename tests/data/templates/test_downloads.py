"""Raw forms with no real sample, laid out as their authors document them."""

import io
import json
import time

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.datasets import actions_of, read, save_json, save_picture, steps_of, template_of
from vlsft.data.cache import SETTLE_S
from vlsft.data.convention import Convention
from vlsft.data.images import open_screenshot
from vlsft.data.load import load_samples
from vlsft.data.sample import Screenshot
from vlsft.data.templates import NoTemplateFits, records_folder
from vlsft.data.templates.views import crop_to_view
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Button, Direction, Kind, Target
from vlsft.gui.geometry import Box, Point, Size
from vlsft.options.data import DataOptions

STEM = "2024_3_18_17_19_e8ba"


def load(spec, **more):
    return load_samples([str(spec)], DataOptions(), Convention("pixels"), None, **more)


def amex(root, image_size=(1080, 2400), elements="element_anno"):
    moves = [
        ("TAP", [400, 500], [400, 500], ""),
        ("SWIPE", [760, 2047], [735, 687], ""),
        ("TYPE", [0, 0], [0, 0], "gaming chair"),
        ("TAP", [1000, 2000], [1000, 2000], ""),
        ("TYPE", [0, 0], [0, 0], ""),
        ("TASK_IMPOSSIBLE", [0, 0], [0, 0], ""),
    ]
    boxes = [[0, 0, 1080, 2400], [100, 400, 900, 800], [350, 450, 450, 550], [0, 0, 10, 10], [500, 600, 300, 400]]
    steps = []
    for number, (action, touch, lift, text) in enumerate(moves, start=1):
        name = f"{STEM}-{number}"
        save_picture(root / "screenshot" / f"{name}.png", image_size)
        save_json(root / elements / f"{name}.json", {"clickable_elements": [{"bbox": box} for box in boxes]})
        step = {"step_id": number, "action": action, "touch_coord": touch, "lift_coord": lift, "type_text": text}
        steps.append(step | {"device_dim": [1080, 2400], "image_path": f"{name}.png"})
    episode = {"episode_id": "e8ba", "instruction": "Buy a chair", "steps": steps}
    return save_json(root / "instruction_anno" / f"{STEM}.json", episode)


@pytest.mark.parametrize("elements", ["element_anno", "element_anno/element_anno"])
@pytest.mark.parametrize("spec", ["{root}/AMEX", "{root}", "amex::{root}/AMEX", "{root}/AMEX/instruction_anno"])
def test_the_amex_folder_loads_with_the_smallest_widget_under_each_tap(tmp_path, spec, elements):
    amex(tmp_path / "AMEX", elements=elements)
    loaded = load(spec.format(root=tmp_path))
    assert (loaded.problems, loaded.episodes) == ([], 1)
    assert not any("left out" in note for note in loaded.notes)
    assert {sample.id: (*sample.target.actions, *sample.target.boxes) for sample in loaded.samples} == {
        "e8ba/1": (Action(Kind.CLICK, Point(400, 500)), Box(350, 450, 450, 550)),
        "e8ba/2": (Action(Kind.SCROLL, Point(760, 2047), Point(735, 687), Direction.UP),),
        "e8ba/3": (Action(Kind.TYPE, text="gaming chair"),),
        "e8ba/4": (Action(Kind.CLICK, Point(1000, 2000)),),  # only the whole screen holds it
        "e8ba/6": (Action(Kind.IMPOSSIBLE),),
    }


def test_amex_points_and_boxes_follow_a_scaled_screenshot(tmp_path):
    first = steps_of(amex(tmp_path, image_size=(540, 1200)))[0].target
    assert (first.actions[0].point, first.boxes) == (Point(200, 250), (Box(175, 225, 225, 275),))


def test_a_screenshot_of_another_shape_is_a_problem(tmp_path):
    _, problems = read(amex(tmp_path, image_size=(2400, 1080)))
    assert "said to be 1080x2400, and its image has another shape, 2400x1080" in problems[0].cause


def test_amex_loads_without_its_elements_and_names_a_broken_one(tmp_path):
    assert steps_of(amex(tmp_path / "a", elements="elsewhere"))[0].target.boxes == ()
    file = amex(tmp_path / "b")
    (tmp_path / "b/element_anno" / f"{STEM}-1.json").write_text("{")
    (episode,), (problem,) = read(file)
    assert f"{STEM}-1.json cannot be read" in problem.cause and len(episode.steps) == 5


def test_elements_unpacked_after_a_first_start_are_noticed(tmp_path):
    amex(tmp_path / "AMEX", elements="archive")
    time.sleep(SETTLE_S * 1.1)  # what was only just written is not cached
    assert load(tmp_path / "AMEX").samples[0].target.boxes == ()
    (tmp_path / "AMEX/archive").rename(tmp_path / "AMEX/element_anno")
    assert load(tmp_path / "AMEX").samples[0].target.boxes == (Box(350, 450, 450, 550),)


def test_a_folder_named_annotations_is_not_taken_for_a_download(tmp_path):
    save_json(tmp_path / "annotations/notes.json", {"note": "mine"})
    assert records_folder(tmp_path) == tmp_path


def odyssey(root, name):
    moves = [
        ("CLICK", [[500, 250], [500, 250]]),
        ("CLICK", "KEY_APPSELECT"),
        ("SCROLL", [[800, 500], [200, 500]]),
        ("TEXT", "KEY_HOME"),
        ("INCOMPLETE", ""),
    ]
    steps = []
    for number, (action, info) in enumerate(moves):
        save_picture(root / f"screenshots/data_{number % 2}/{name}_{number}.png", (720, 1280))
        box = [] if number else [400, 200, 600, 300]
        shot = f"{name}_{number}.png"
        steps.append({"step": number, "screenshot": shot, "action": action, "info": info, "sam2_bbox": box})
    about = {"device_info": {"w": 720, "h": 1280}, "task_info": {"category": "Media", "instruction": "Play"}}
    return save_json(root / f"annotations/{name}.json", {"episode_id": name, "steps": steps} | about)


def test_gui_odyssey_loads_from_its_numbered_folders(tmp_path):
    steps = steps_of(odyssey(tmp_path, "11"))
    assert actions_of(steps) == [
        Action(Kind.CLICK, Point(360, 320)),
        Action(Kind.SYSTEM_BUTTON, button=Button.RECENT),
        Action(Kind.SCROLL, Point(576, 640), Point(144, 640), Direction.LEFT),
        Action(Kind.TYPE, text="KEY_HOME"),
        Action(Kind.IMPOSSIBLE),
    ]
    assert (steps[0].target.boxes, steps[0].target.groups) == ((Box(288, 256, 432, 384),), {"category": "Media"})


def test_a_folder_does_not_train_on_its_published_test_episodes(tmp_path):
    for name in ("11", "22"):
        odyssey(tmp_path, name)
    save_json(tmp_path / "splits/random_split.json", {"train": ["11.json"], "test": ["22.json"]})

    def episodes(spec, **more):
        return {sample.id.split("/")[0] for sample in load(spec, **more).samples}

    assert episodes(tmp_path) == {"11"}
    assert episodes(tmp_path, held_out=True) == episodes(f"gui_odyssey:test::{tmp_path}") == {"22"}
    assert episodes(f"gui_odyssey:all::{tmp_path}") == {"11", "22"}
    with pytest.raises(UserError, match="no split 'tset'; did you mean 'test'"):
        load(f"gui_odyssey:tset::{tmp_path}")


def test_mind2web_pages_are_cropped_so_that_the_point_is_on_the_target(tmp_path):
    page, content = Image.new("RGB", (1280, 5000)), io.BytesIO()
    page.paste("red", (600, 3000, 700, 3040))
    page.save(content, "PNG", compress_level=1)
    rows = [
        {
            "annotation_id": "a",
            "action_uid": f"u{at}",
            "confirmed_task": "Rent a truck",
            "operation": json.dumps({"op": "SELECT", "original_op": "SELECT", "value": "2 pm"}),
            "pos_candidates": [json.dumps({"attributes": json.dumps({"bounding_box_rect": box})}) for box in boxes],
            "action_reprs": ["one", "two", "three", "four", "five"],
            "target_action_index": str(at),
            "screenshot": {"bytes": content.getvalue() if at < 4 else None, "path": None},
        }
        for at, boxes in enumerate([["600,3000,100,40"], [], ["-1,-1,-1,-1"], ["600.0,3000,100,40"], ["1,1,5,5"]])
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := tmp_path / "train.parquet")
    first, second = steps = [step for step in steps_of(file) if step.labelled]
    assert (first.history, second.history) == ((), ("one", "two", "three"))
    assert first.screenshot.crop != second.screenshot.crop
    assert [step for step in steps_of(file) if step.labelled] == steps
    for step in steps:
        view, (action,), (box,) = open_screenshot(step.screenshot), step.target.actions, step.target.boxes
        assert (view.size, view.getbbox(), action.point) == ((1280, 1000), box, box.centre)
        assert (action.kind, action.text) == (Kind.SELECT, "2 pm")


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1999), st.integers(0, 19999), st.integers(1, 2000), st.integers(1, 3000), st.text())
def test_a_view_stays_on_the_page_and_shows_all_of_a_target_that_fits(left, top, width, height, seed):
    page = Size(2000, 20000)
    box = Box(left, top, min(left + width, page.width), min(top + height, page.height))
    target = Target((Action(Kind.CLICK, box.centre),), page, (box,))
    shot, seen = crop_to_view(Screenshot("page.png", page), target, Size(1280, 1000), seed)
    x, y = seen.actions[0].point
    assert min(shot.crop) >= 0 and shot.crop[2] <= page.width and shot.crop[3] <= page.height
    assert (x + shot.crop[0], y + shot.crop[1]) == box.centre and seen.boxes[0].holds(Point(x, y))
    assert seen.boxes[0].area == box.area or width > 1280 or height > 1000


def test_flagged_agentnet_steps_are_history_and_not_labels(tmp_path):
    save_picture(tmp_path / "images/0.png", (1000, 1000))
    flags = [{"last_step_correct": False}, {"last_step_redundant": True}, {"last_step_correct": True}]
    values = [{"code": f"pyautogui.click(x=0.{at + 1}11, y=0.5)"} | flag for at, flag in enumerate(flags)]
    values.append({"code": "computer.terminate(status='success')"})
    traj = [{"index": at, "image": "0.png", "value": value} for at, value in enumerate(values)]
    episode = {"task_id": "t", "instruction": "Go", "task_completed": False, "traj": traj}
    (sample,) = load(save_json(tmp_path / "a.json", episode)).samples
    assert sample.id == "t/2" and "[111, 500]" in str(sample.messages[1]) and "[211, 500]" in str(sample.messages[1])


def test_agentnetbench_alternatives_have_their_own_boxes(tmp_path):
    def call(kind, x, **params):
        boxes = [{"rel_bbox": [x - 0.1, 0.4, 0.2, 0.2]}]
        return {"type": kind, "params": {"position": {"x": x, "y": 0.5}} | params, "metadata": {"bboxes": boxes}}

    save_picture(tmp_path / "images/0.png", (1000, 100))
    options = [[call("moveTo", 0.5), call("dragTo", 0.75)], [{"type": "hotkey", "params": {"keys": ["ctrl", "s"]}}]]
    step = {"image": "0.png", "ground_truth_actions": [call("click", 0.25)], "alternative_options": options}
    (step,) = steps_of(save_json(tmp_path / "a.json", {"task_id": "t", "user_task_description": "Go", "steps": [step]}))
    drag, hotkey = step.target.alternatives
    assert drag.actions == (Action(Kind.DRAG, Point(500, 50), Point(750, 50)),)
    assert [box.left for box in (*step.target.boxes, *drag.boxes)] == pytest.approx([150, 400, 650])
    assert (hotkey.actions, hotkey.boxes) == ((Action(Kind.KEY, keys=("ctrl", "s")),), ())


def grounding(folder, box, name="targets.json", image_key="img_filename"):
    save_picture(folder / "a.png", (2360, 1640))
    return save_json(folder / name, [{image_key: "a.png", "instruction": "clock", "bbox": box, "data_type": "icon"}])


def test_corner_and_size_read_as_two_corners_is_a_bad_row(tmp_path):
    file = grounding(tmp_path, [879, 75, 599, 269])
    assert steps_of(file)[0].target.boxes[0].holds(Point(1000, 200))
    assert "not a box in the form xyxy" in read(file, "screenspot_pro")[1][0].cause


def test_boxes_that_fit_both_forms_stop_and_name_both(tmp_path):
    with pytest.raises(UserError, match=r"screenspot::.*xywh.* or screenspot_pro::.*xyxy") as raised:
        template_of(grounding(tmp_path, [223, 78, 601, 593]))
    assert not isinstance(raised.value, NoTemplateFits)


@pytest.mark.parametrize(
    ("box", "file", "image_key", "name", "platform"),
    [
        ([590, 410, 590, 205], "screenspot_web.json", "img_filename", "screenspot", "web"),
        ([590, 410, 590, 205], "screenspot_mobile_v2.json", "img_filename", "screenspot_v2", "mobile"),
        ([0.25, 0.25, 0.5, 0.375], "linux.json", "img_filename", "os_atlas", None),
        ([0.25, 0.25, 0.5, 0.375], "test.json", "image", "screenspot", None),
    ],
)
def test_grounding_sets_with_like_keys_are_told_apart(tmp_path, box, file, image_key, name, platform):
    file = grounding(tmp_path, box, file, image_key)
    target = steps_of(file)[0].target
    assert (template_of(file).name, target.groups.get("platform")) == (name, platform)
    assert target.boxes == (Box(590, 410, 1180, 615),)


def test_os_atlas_targets_grouped_under_a_screenshot_stand_alone(tmp_path):
    save_picture(tmp_path / "a.png", (100, 100))
    elements = [{"instruction": word, "bbox": [0.1, 0.1, 0.3, 0.5]} for word in ("Save", "Open")]
    samples = load(save_json(tmp_path / "a.json", [{"img_filename": "a.png", "elements": elements}])).samples
    assert [sample.messages[1].parts[1:] for sample in samples] == [("Task: Save",), ("Task: Open",)]


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]}, "openai"),
        ({"conversations": [{"from": "human", "value": "Hi"}], "images": []}, "sharegpt"),
        ({"query": "Hi", "response": "Hello"}, "ms_swift"),
    ],
)
def test_chat_forms_are_named(tmp_path, record, name):
    assert template_of(save_json(tmp_path / "a.json", [record])).name == name

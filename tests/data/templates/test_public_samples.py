"""The real samples, against counts and values taken from their raw JSON."""

import json
from collections import Counter

import pytest

from tests.support.datasets import actions_of, read, steps_of, template_of
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.geometry import Box, Point, Size
from vlsft.gui.scoring import PROTOCOLS, judge

AITZ = "aitz/google_apps/GOOGLE_APPS-523638528775825151/GOOGLE_APPS-523638528775825151.json"


def raw(path):
    text = path.read_text()
    records = [json.loads(line) for line in text.splitlines()] if path.suffix == ".jsonl" else json.loads(text)
    return records if isinstance(records, list) else [records]


def episodes_with(key):
    return lambda records: (len(records), sum(len(record[key]) for record in records))


def steps_by(episode):
    return lambda records: (len(set(map(episode, records))), len(records))


def targets(records):
    return len(records), len(records)


SAMPLES = [
    ("agentnet/raw_example.jsonl", "agentnet", episodes_with("traj")),
    ("agentnetbench/s_df0fd37049f470c2.json", "agentnetbench", episodes_with("steps")),
    ("aitw/decoded_tfrecord_3_steps.json", "aitw", steps_by(lambda record: record["episode_id"])),
    (AITZ, "aitz", steps_by(lambda record: record["episode_id"])),
    ("amex/overlay_manifest_e8ba0101.json", "amex", episodes_with("steps")),
    ("androidcontrol/decoded_tfrecord_3_episodes.json", "android_control", episodes_with("actions")),
    ("androidcontrol/uir1_ac_test.json", "android_control", steps_by(lambda record: record["image"].split("-")[0])),
    ("androidcontrol/uis1_evaluation_std.jsonl", "android_control", episodes_with("steps")),
    ("androidcontrol/uis1_train_example.jsonl", "android_control", episodes_with("steps")),
    ("mind2web/uground_cross_task_blocks.jsonl", "mind2web", steps_by(lambda record: record["annotation_id"])),
    ("screenspot/uground_first200.jsonl", "screenspot", targets),
    ("screenspot/uground_with_images.jsonl", "screenspot", targets),
    ("screenspot_pro/android_studio_macos.json", "screenspot_pro", targets),
    ("screenspot_pro/vscode_macos.json", "screenspot_pro", targets),
    ("screenspot_v2/maiui_predictions.jsonl", "screenspot_v2", targets),
    ("screenspot_v2/screenspot_mobile_v2_convert.json", "screenspot_v2", targets),
    ("screenspot_v2/web_v2_convert_with_images.json", "screenspot_v2", targets),
]


@pytest.fixture
def data(shared):
    return shared / "data"


@pytest.mark.parametrize(("file", "name", "count"), SAMPLES, ids=[sample[0] for sample in SAMPLES])
def test_a_bare_path_loads_every_step_and_each_answer_meets_its_own_target(data, file, name, count):
    assert template_of(data / file) == template_of(data / file, name)
    episodes, problems = read(data / file, need_images=False)
    steps = [step for episode in episodes for step in episode.steps]
    assert (problems, (len(episodes), len(steps))) == ([], count(raw(data / file)))
    assert len({step.id for step in steps}) == len(steps)
    for target in (step.target for step in steps if step.labelled):
        assert judge(PROTOCOLS[target.protocol or "strict"], target.actions, target).correct


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("chat/llamafactory_mllm_demo.json", "ms_swift"),
        ("chat/uitars_training_example.json", "ms_swift"),
        ("chat/qwen/demo/single_images.json", "llava"),
        ("gelab/datas/sft.json", "ms_swift"),
        ("gelab/datas/st_rl.json", "ms_swift"),
        ("osatlas/ac_test.jsonl", "llava"),
    ],
)
def test_chat_samples_are_chat_with_no_frame(data, file, name):
    template = template_of(data / file)
    assert (template.name, template.kind, template.frame) == (name, "chat", None)


@pytest.mark.parametrize("name", ["os_atlas", "android_control"])
def test_naming_the_dataset_gives_its_chat_export_a_frame(data, name):
    template = template_of(data / "osatlas/ac_test.jsonl", name)
    assert (template.kind, template.frame) == ("chat", "norm1000")


def test_the_wrong_name_is_refused_and_the_right_one_given(data):
    with pytest.raises(UserError, match=r"not in a form that amex reads.*touch_coord.*fits agentnet"):
        template_of(data / "agentnet/raw_example.jsonl", "amex")


def test_one_target_in_two_box_forms_is_one_box(data):
    sizes = steps_of(data / "screenspot/uground_with_images.jsonl")
    corners = steps_of(data / "screenspot_v2/web_v2_convert_with_images.json", need_images=False)
    assert sizes[0].target.boxes == corners[0].target.boxes == (Box(1940, 116, 2372, 184),)
    assert actions_of(sizes) == actions_of(corners)


def test_recorded_verdicts_follow_from_the_boxes_by_the_datasets_own_ids(data):
    file = data / "screenspot_v2/maiui_predictions.jsonl"
    steps = {step.id: step for step in steps_of(file, need_images=False)}
    for record in raw(file):
        step, tap = steps[record["id"]], Action(Kind.CLICK, Point(*record["pred"]))
        assert (step.target.screen, step.usable_frames) == (Size(*record["img_size"]), None)
        assert judge(PROTOCOLS["screenspot"], [tap], step.target).correct == (record["correctness"] == "correct")


def test_exports_of_android_control_agree_on_every_shared_step(data):
    """UI-S1's training file draws a scroll down as a finger moving down, which is the wrong way."""

    def gists(file):
        steps = steps_of(data / "androidcontrol" / file, need_images=False)
        return {step.id: [(one.kind, one.direction, one.button) for one in step.target.actions] for step in steps}

    for one, other, kind in [
        (gists("decoded_tfrecord_3_episodes.json"), gists("uis1_train_example.jsonl"), Kind.SCROLL),
        (gists("uir1_ac_test.json"), gists("uis1_evaluation_std.jsonl"), Kind.CLICK),
    ]:
        shared = one.keys() & other.keys()
        assert any(one[name][0][0] is kind for name in shared)
        assert {name: one[name] for name in shared} == {name: other[name] for name in shared}


def test_a_content_word_becomes_the_opposite_finger_direction(data):
    file = data / "androidcontrol/uis1_evaluation_std.jsonl"
    words = Counter(step["check_options"].get("direction") for record in raw(file) for step in record["steps"])
    fingers = Counter(action.direction for action in actions_of(steps_of(file, need_images=False)))
    assert [fingers[way] for way in ("up", "down", "left", "right")] == [
        words[way] for way in ("down", "up", "right", "left")
    ]


def test_aitz_points_are_y_first_and_its_boxes_in_pixels(data):
    records, steps = raw(data / AITZ), steps_of(data / AITZ)
    home, swipe, tap, done = actions_of(steps)
    y, x = json.loads(records[2]["result_touch_yx"])
    top, left, height, width = json.loads(records[2]["ui_positions"])[0]
    assert (home.button, swipe.direction, done.kind) == (Button.HOME, Direction.UP, Kind.FINISHED)
    assert (tap.kind, tap.point) == (Kind.CLICK, pytest.approx((x * 270, y * 600)))
    assert steps[2].target.elements[0] == pytest.approx((left, top, left + width, top + height))
    assert steps[2].thought == records[2]["coat_action_think"]


def test_agentnetbench_boxes_follow_the_image_and_a_move_joins_its_scroll(data):
    steps = steps_of(data / "agentnetbench/s_df0fd37049f470c2.json")
    assert steps[0].target.boxes[0] == pytest.approx((332.76, 185.51, 332.76 + 320.69, 185.51 + 19.97))
    (scroll,) = steps[3].target.actions
    assert (steps[3].id, scroll.direction, scroll.amount) == ("s_df0fd37049f470c2/6", Direction.UP, 3)
    assert scroll.point == pytest.approx((0.7792 * 1280, 0.4648 * 720))


def test_mind2web_steps_without_a_box_are_no_labels(data):
    file = data / "mind2web/uground_cross_task_blocks.jsonl"
    steps = {step.id: step for step in steps_of(file, need_images=False)}
    for record in raw(file):
        step = steps[record["action_uid"]]
        assert step.labelled == bool(record["bbox"])
        if step.labelled:
            block, ((x, y, width, height), *_) = next(iter(record["target_blocks"].items()))
            assert step.screenshot.path == f"{record['blocks_path']}/{block}.png"
            assert step.target.actions[0].point == pytest.approx((x + width / 2, y + height / 2))
            assert len(step.history) == record["step"]

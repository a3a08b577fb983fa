import copy
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.datasets import actions_of, read, records_of, save_json, save_picture, steps_of, template_of
from vlsft.data.convention import Convention
from vlsft.data.images import ImageFinder
from vlsft.data.prompt import render_episode
from vlsft.data.templates import load_template, read_episodes
from vlsft.data.templates.schema import ActionRule, Boxes, Template
from vlsft.data.templates.screen import Screen
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.geometry import Box, Point, Size

DOCS = (Path(__file__).parents[3] / "docs/templates.md").read_text()
TABLE = """\
episode: session
goal: Task name
step: n
image: shot
frame: pixels
scroll: content
action: event
actions:
  tap: {do: click, point: [x, y]}
  swipe: {do: scroll, point: [x, y], end: [x2, y2]}
  page: {do: scroll, direction: value}
  down: {do: scroll, direction: down}
  fill: [{do: click, point: [x, y]}, {do: type, text: value}, enter]
  keys: {do: key, keys: value}
  off: finished
box: {path: rect, form: xywh}
"""


@pytest.fixture
def table(tmp_path):
    """Reads rows of `n,event,x,y,x2,y2,value,rect` through a template."""
    save_picture(tmp_path / "a.png", (1080, 2400))

    def write(*rows, template=TABLE):
        (tmp_path / "my.yaml").write_text(template)
        lines = ["session,Task name,shot,n,event,x,y,x2,y2,value,rect", *(f"s,Go,a.png,{row}" for row in rows)]
        (tmp_path / "log.csv").write_text("\n".join(lines))
        return tmp_path / "log.csv", str(tmp_path / "my.yaml")

    return write


def test_the_example_in_the_docs_reads_its_record(tmp_path):
    record, template = re.search(r"```json\n(.*?)```.*?```yaml\n(.*?)```", DOCS, re.DOTALL).groups()
    for step in json.loads(record)["events"]:
        save_picture(tmp_path / step["shot"])
    (tmp_path / "my.yaml").write_text(template)
    steps = steps_of(save_json(tmp_path / "a.json", json.loads(record)), str(tmp_path / "my.yaml"))
    assert [action.kind for action in actions_of(steps)] == [Kind.CLICK, Kind.TYPE, Kind.SCROLL]
    assert steps[0].target.boxes == (Box(500, 1150, 700, 1250),)


def test_the_docs_name_every_key():
    assert [
        key for model in (Template, ActionRule, Boxes) for key in model.model_fields if f"`{key}`" not in DOCS
    ] == []


def test_a_table_of_events_in_any_order_becomes_an_episode(table):
    rows = ["10,off", "2,TAP,5,6", "3,fill,5,6,,,007", "4,keys,,,,,ctrl++", '1,tap,,,,,,"1000, 2300, 200, 200"']
    steps = steps_of(*table(*rows))
    assert [step.id for step in steps] == ["s/1", "s/2", "s/3", "s/4", "s/10"]
    assert steps[0].target.boxes == (Box(1000, 2300, 1080, 2400),)  # clamped
    assert actions_of(steps) == [
        Action(Kind.CLICK, Point(1040, 2350)),
        Action(Kind.CLICK, Point(5, 6)),
        Action(Kind.CLICK, Point(5, 6)),
        Action(Kind.TYPE, text="007"),
        Action(Kind.SYSTEM_BUTTON, button=Button.ENTER),
        Action(Kind.KEY, keys=("ctrl", "+")),
        Action(Kind.FINISHED),
    ]


def test_scroll_down_and_an_upward_drag_are_one_direction(table):
    rows = ["1,swipe,500,1800,500,600", "2,page,,,,,Down", "3,down"]
    assert {action.direction for action in actions_of(steps_of(*table(*rows)))} == {Direction.UP}
    by_finger = steps_of(*table(*rows, template=TABLE.replace("content", "finger")))
    assert [action.direction for action in actions_of(by_finger)] == [Direction.UP, Direction.DOWN, Direction.DOWN]


def test_every_bad_step_is_listed_and_the_rest_are_kept(table):
    bad = {
        "2,tapp,5,6": "unknown action 'tapp'; did you mean 'tap'?",
        "3,tap,1081,6": "(1081, 6) is off the screen, which is 1080x2400",
        "4,tap,0.5,0.25": "looks like shares of the screen",
        "5,tap,five,6": "is not 2 numbers",
        "6,tap,nan,6": "is not 2 numbers",
        "7,tap": "no point at `[x, y]`",
        "8,page,,,,,sideways": "unknown direction 'sideways'",
        "9,fill,5,6": "no text at `value`",
        '10,tap,,,,,,"2000,0,10,10"': "empty or off the screen",
        "11,swipe,5,6,5,6": "ends where it starts",
        "1,off": "two steps numbered 1",
    }
    (episode,), problems = read(*table("1,tap,5,6", *bad))
    assert len(episode.steps) == 1
    assert [problem.record for problem in problems] == list(range(2, len(bad) + 2))
    for problem, cause in zip(problems, bad.values(), strict=True):
        assert cause in problem.cause


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image:", "imgae:", "line 4: imgae: unknown key; did you mean 'image'?"),
        ("frame: pixels", "frame: pixel", "line 5: frame: 'pixel' is unknown; did you mean 'pixels'?"),
        ("frame: pixels\n", "", "frame: this key is required"),
        ("scroll: content\n", "", "scroll: this key is required with a `direction`"),
        ("off: finished", "off: finish", "line 15: actions.off.do: 'finish' is unknown; did you mean 'finished'?"),
        ("tap: {do: click, point", "tap: {do: click, pont", "line 9: actions.tap.pont: unknown key; did you mean"),
        ("{do: key, keys: value}", "key", "line 14: actions.keys: key needs `keys`"),
        ("{do: key, keys: value}", "{do: back, text: value}", "line 14: actions.keys.text: back takes no `text`"),
        (", end: [x2, y2]", "", "line 10: actions.swipe: scroll needs one of"),
        (", form: xywh", "", "line 16: box.form: this key is required"),
        ("{path: rect, form: xywh}", "rect", "line 16: box: a box needs its form too"),
        ("step: n", "step: a..b", "line 3: step: it is not JMESPath"),
        ("step: n", "step: No.", """two kinds of quotes, as in '"Step no."'"""),
        ("path: rect", """path: '"rect."'""", "has no key 'rect.'; did you mean 'rect'?"),
        ("step: n", "step: jsno(n)", "line 3: step: jsno() is no function; did you mean 'json'?"),
        ("step: n", "step: n\ngoal: x", "line 4: 'goal' is given twice"),
        ("  off", "\toff", "line 15: broken YAML"),
        ("step: n", "step: &a [*a]", "nested more than"),
        ("path: rect", "path: rects", "box.path: LOG has no key 'rects'; did you mean 'rect'?"),
        ("path: rect", "path: Rect", "has no key 'Rect'; did you mean 'rect'?"),
        (TABLE, "", "is empty"),
        (TABLE, "- image", "made of `key: value` lines"),
    ],
)
def test_a_mistake_in_a_template_names_its_place(table, old, new, message):
    file, template = table("1,tap,5,6", template=TABLE.replace(old, new))
    with pytest.raises(UserError) as raised:
        read(file, template)
    assert str(raised.value).startswith(template) and message.replace("LOG", str(file)) in str(raised.value)


def test_a_goal_reworded_on_one_row_does_not_cut_the_history(table):
    file, template = table("1,tap,5,6", "2,tap,7,8")
    file.write_text(file.read_text().replace("Go,a.png,2", "Go on,a.png,2"))
    (episode,), _ = read(file, template)
    request = list(render_episode(episode, Convention("pixels"), None))[1].messages[1].parts[0]
    assert request.startswith("Task: Go on") and "[5, 6]" in request


def test_flags_in_a_table_are_read_however_they_are_spelled(table):
    rows = [f"{at},off,,,,,{flag}" for at, flag in enumerate(["", "FALSE", "0", "0.0", "no", "True", "1"])]
    steps = steps_of(*table(*rows, template=TABLE + "context_if: value"))
    assert [step.labelled for step in steps] == [True] * 5 + [False] * 2


def test_a_misspelt_shipped_name_gets_the_nearest():
    with pytest.raises(UserError, match="did you mean 'android_control'"):
        load_template("androidcontrol")


def test_a_template_saved_on_windows_reads_alike(table):
    clean = steps_of(*table("1,tap,5,6"))
    assert steps_of(*table("1,tap,5,6", template="\ufeff---\r\n" + TABLE.replace("\n", "\r\n"))) == clean


def test_without_image_or_size_pixels_are_kept_and_other_frames_barred(table):
    file, template = table("1,tap,5000,6", template=TABLE.replace("image: shot", "image: session"))
    (step,) = steps_of(file, template, need_images=False)
    assert (step.target.actions[0].point, step.usable_frames) == (Point(5000, 6), ("pixels",))
    assert "is missing" in read(file, template)[1][0].cause


@settings(derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(200, 5000), st.integers(200, 5000)),
    st.tuples(*[st.floats(0.05, 0.45)] * 4),
    st.sampled_from(["pixels", "norm1000", "norm1"]),
    st.sampled_from(["xyxy", "xywh", "yxyx", "yxhw"]),
    st.sampled_from([list, json.dumps, lambda numbers: [str(number) for number in numbers]]),
)
def test_every_frame_form_and_spelling_gives_the_same_box(size, shares, frame, form, spell):
    across, down = {"pixels": size, "norm1000": (1000, 1000), "norm1": (1, 1)}[frame]
    x, y, w, h = shares[0] * across, shares[1] * down, shares[2] * across, shares[3] * down
    written = {"xyxy": [x, y, x + w, y + h], "xywh": [x, y, w, h], "yxyx": [y, x, y + h, x + w], "yxhw": [y, x, h, w]}
    screen = Screen(Size(*size), frame)
    (box,) = screen.targets(spell(written[form]), Boxes(path="box", form=form))
    left, top = shares[0] * size[0], shares[1] * size[1]
    assert box == pytest.approx((left, top, left + shares[2] * size[0], top + shares[3] * size[1]))
    assert screen.point(spell(written[form][:2]), form[:2]) == pytest.approx((left, top))


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4) | st.sampled_from(["TAP", "[", "4"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["x", "y", "w", "bbox"]), inner),
    max_leaves=6,
)


def places(value):
    for key in value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize(
    "file",
    [
        "agentnet/raw_example.jsonl",
        "agentnetbench/s_df0fd37049f470c2.json",
        "aitw/decoded_tfrecord_3_steps.json",
        "amex/overlay_manifest_e8ba0101.json",
        "androidcontrol/uis1_evaluation_std.jsonl",
        "mind2web/uground_cross_task_blocks.jsonl",
        "screenspot_pro/vscode_macos.json",
    ],
)
def test_any_value_in_any_place_gives_steps_or_problems(shared, file):
    path = shared / "data" / file
    template, (origin, original) = template_of(path), next(records_of(path))

    @settings(derandomize=True, deadline=None, max_examples=60)
    @given(st.integers(0, 10_000), ANYTHING)
    def check(at, value):
        record = copy.deepcopy(original)
        found = list(places(record))
        holder, key = found[at % len(found)]
        holder[key] = value
        assert list(read_episodes(template, [(origin, record)], ImageFinder(path, required=False)))

    check()

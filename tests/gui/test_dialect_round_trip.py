import ast
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlsft.gui.actions import Action, Button, Direction, Kind, Reply
from vlsft.gui.actions_json import from_json, to_json
from vlsft.gui.calls import POINTING
from vlsft.gui.dialects import DIALECTS, detect_dialect
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.gui.points import announced_frame, find_points, rewrite_points
from vlsft.gui.resize import AreaLimits

FRAMES = ["pixels", "norm1000", "norm1", "resized"]
PHONE = scale_of("pixels", Size(1080, 2400))
each_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)

AWKWARD = [
    *"'\"\\\n\t\r[](){},; =",
    *("call (555, 0199)", "(12, 34)", "click(12, 34)", "x=1, y=2", '"coordinate": [5, 6]', "<point>[[1,2]]</point>"),
    *("<|box_start|>(7,8)<|box_end|>", "</tool_call>", '<tool_call>{"', "Action: ", "actions:", "</think>", "')"),
    *("<answer>", "pyautogui.click(", "```", "\\n", "设置", "مرحبا", "🙂", "<|im_end|>", "Code:", " 3", "text='"),
]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=5).map("".join)
keys = st.lists(
    st.sampled_from(["ctrl", "c", "F5", "page down", "+", "_", "'", "]", "enter", "1"]), min_size=1, max_size=3
)
amounts = st.none() | st.sampled_from([0, 0.5, 1, 3.0, 120])
thoughts = st.sampled_from(
    [None, "Call (555, 0199).", "It's [here]:\n\tthe {next} step", "Action: tap it\nactions: one"]
)


@st.composite
def scales(draw, frame=None, size=None):
    size = size or Size(draw(st.integers(40, 5200)), draw(st.integers(40, 5200)))
    rule = AreaLimits(draw(st.sampled_from([28, 32])), 3136, draw(st.integers(3136, 12845056)))
    return scale_of(frame or draw(st.sampled_from(FRAMES)), size, rule)


def actions_on(size):
    points = st.builds(Point, st.floats(0, size.width), st.floats(0, size.height))
    maybe_points, directions = st.none() | points, st.sampled_from(Direction)

    def action(*kinds, **fields):
        return st.fixed_dictionaries({"kind": st.sampled_from(kinds), **fields}).map(lambda given: Action(**given))

    return st.one_of(
        action(*sorted(POINTING), point=points),
        action(Kind.LONG_PRESS, point=points, amount=amounts),
        action(Kind.DRAG, point=maybe_points, end=points),
        action(Kind.SCROLL, point=points, end=points, direction=directions),
        action(Kind.SCROLL, point=maybe_points, direction=directions, amount=amounts),
        action(Kind.TYPE, Kind.SELECT, point=maybe_points, text=texts),
        action(Kind.OPEN_APP, Kind.ANSWER, text=texts),
        action(Kind.KEY, keys=keys.map(tuple)),
        action(Kind.SYSTEM_BUTTON, button=st.sampled_from(Button)),
        action(Kind.WAIT, amount=amounts),
        action(Kind.FINISHED, Kind.IMPOSSIBLE, text=st.none() | texts),
    )


@st.composite
def steps(draw):
    scale = draw(scales())
    actions = draw(st.lists(actions_on(scale.source), min_size=1, max_size=3))
    # A move merges with a following action that has no point, which has a test of its own.
    actions = [action for action in actions[:-1] if action.kind is not Kind.MOVE] + actions[-1:]
    return Reply(tuple(actions), draw(thoughts)), scale


def half_a_unit(scale):
    return [
        side / extent / 10**scale.decimals / 2 + 1e-6 for side, extent in zip(scale.source, scale.extent, strict=True)
    ]


def assert_same(got, wanted, slack, dialect):
    assert got.thought == wanted.thought
    for read, action in zip(got.actions, wanted.actions, strict=True):
        assert replace(read, point=None, end=None) == replace(action, point=None, end=None)
        if dialect.name == "qwen_tool_call" and action.direction and not action.point and not action.amount:
            continue  # mobile_use has no swipe without points, so one is drawn
        for a, b in ((read.point, action.point), (read.end, action.end)):
            assert (a is None) == (b is None)
            assert a is None or (abs(a.x - b.x) <= slack[0] and abs(a.y - b.y) <= slack[1])


@each_dialect
@seeded
@given(step=steps())
def test_a_written_reply_parses_back_within_the_frames_rounding(dialect, step):
    reply, scale = step
    text = dialect.write(reply, scale)
    assert_same(dialect.parse(text, scale), reply, half_a_unit(scale), dialect)
    assert detect_dialect(text).parse(text, scale).actions == dialect.parse(text, scale).actions


@each_dialect
@seeded
@given(step=steps(), data=st.data())
def test_rewriting_moves_every_point_and_no_typed_text(dialect, step, data):
    reply, source = step
    reply = replace(reply, actions=tuple(action for action in reply.actions if not (action.direction and action.end)))
    reply = replace(reply, actions=(*reply.actions, Action(Kind.CLICK, Point(30, 30))))
    target = data.draw(scales(size=source.source))
    moved = rewrite_points(dialect.write(reply, source), source, target)
    slack = [a + b for a, b in zip(half_a_unit(source), half_a_unit(target), strict=True)]
    assert_same(dialect.parse(moved, target), reply, slack, dialect)


@each_dialect
def test_a_swipe_is_rewritten_at_both_ends(dialect):
    swipe = Reply((Action(Kind.SCROLL, Point(540, 1800), Point(540, 600), Direction.UP),))
    thousandths = scale_of("norm1000", PHONE.source)
    assert rewrite_points(dialect.write(swipe, PHONE), PHONE, thousandths) == dialect.write(swipe, thousandths)


@each_dialect
def test_a_reply_with_a_thought_is_detected_as_its_own_dialect(dialect):
    assert detect_dialect(dialect.write(Reply((Action(Kind.CLICK, Point(1, 2)),), "Go on."), PHONE)) is dialect


@seeded
@given(step=steps())
def test_pyautogui_is_valid_python(step):
    reply, scale = step
    assert ast.parse(DIALECTS["pyautogui"].write(replace(reply, thought=None), scale)).body


@seeded
@given(action=actions_on(PHONE.source))
def test_plain_json_comes_back_within_half_a_pixel(action):
    assert_same(Reply((from_json(to_json(action)),)), Reply((action,)), (0.5, 0.5), DIALECTS["json"])


def test_plain_json_of_a_click():
    assert to_json(Action(Kind.CLICK, Point(540.2, 1199.7))) == {"action": "click", "point": [540, 1200]}


def test_a_word_alone_becomes_a_swipe_that_qwen_knows():
    text = DIALECTS["qwen_tool_call"].write(Reply((Action(Kind.SCROLL, direction=Direction.UP),)), PHONE)
    assert '{"action": "swipe", "coordinate": [540, 1800], "coordinate2": [540, 600]}' in text


@each_dialect
@pytest.mark.parametrize("actions", [(), (Action(Kind.CLICK),), (Action(Kind.TYPE),), (Action(Kind.SCROLL),)])
def test_an_incomplete_action_is_refused(dialect, actions):
    with pytest.raises(ValueError, match="has no"):
        dialect.write(Reply(actions), PHONE)


def test_a_thought_that_would_be_read_as_an_action_is_refused():
    with pytest.raises(ValueError, match="thought"):
        DIALECTS["pyautogui"].write(Reply((Action(Kind.WAIT),), "First\npyautogui.click(1, 2)"), PHONE)


@each_dialect
@pytest.mark.parametrize("frame", FRAMES)
def test_the_guide_is_shared_by_all_screens_and_names_its_frame(dialect, frame):
    rule = AreaLimits(28, 3136, 200704)
    phone, desktop = (dialect.guide(scale_of(frame, size, rule)) for size in (Size(1080, 2400), Size(1920, 1080)))
    assert phone == desktop
    assert find_points(phone) == []
    assert announced_frame(phone) == (frame if frame.startswith("norm") else None)

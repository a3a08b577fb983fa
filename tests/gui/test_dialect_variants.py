"""Replies as other people's models and datasets write them, and replies that are no action at all."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlsft.gui.actions import Action, Button, Direction, Kind
from vlsft.gui.dialects import DIALECTS, ParseError, detect_dialect
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.gui.points import find_points, rewrite_points

PIXELS = scale_of("pixels", Size(1080, 2400))
P, Q = Point(12, 34), Point(12, 8)
CLICK = Action(Kind.CLICK, P)
UP = Action(Kind.SCROLL, direction=Direction.UP)
SWIPE = Action(Kind.SCROLL, P, Q, Direction.UP)
BACK = Action(Kind.SYSTEM_BUTTON, button=Button.BACK)
COPY = Action(Kind.KEY, keys=("ctrl", "c"))


def tool(name="mobile_use", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def typed(text, point=None):
    return Action(Kind.TYPE, point, text=text)


VARIANTS = {
    "qwen_tool_call": [
        (tool(action="click", coordinate=[12, 34]) + "<|im_end|>", CLICK),
        (tool(action="click", coordinate=["12", "34"]).removesuffix("</tool_call>"), CLICK),
        ("Thought: a {b}\nAction: Tap it.\n" + tool("computer_use", action="left_click", coordinate=P), CLICK),
        (f"<thinking>a</thinking>\n{tool(action='system_button', button='Back')}\n<conclusion>b</conclusion>", BACK),
        (tool(action="swipe", coordinate=P, coordinate2=Q), SWIPE),
        (tool("computer_use", action="scroll", pixels=-5), Action(Kind.SCROLL, direction=Direction.UP, amount=5)),
        (tool("computer_use", action="left_click_drag", coordinate=P), Action(Kind.DRAG, end=P)),
        (tool("computer_use", action="key", keys=["ctrl", "c"]), COPY),
        (tool(action="key", text="volume_up"), Action(Kind.KEY, keys=("volume_up",))),
        (tool(action="terminate", status="failure"), Action(Kind.IMPOSSIBLE)),
    ],
    "json": [
        ('<think>\n{"a": 1}\n</think>\n<action>\n{"action": "click", "coordinate": [12, 34]}\n</action>', CLICK),
        ('<answer>{"coordinate":[12,34]}</answer>', CLICK),
        ("<answer>[{'action': 'click', 'coordinate': [12, 34]}]</answer>", CLICK),
        ('Here:\n```json\n[\n  {"bbox_2d": [10, 30, 14, 38], "label": "OK"}\n]\n```', CLICK),
        ('{"action_type": "click", "x": 12, "y": 34}', CLICK),
        ('{"action_type": "scroll", "direction": "down"}', UP),
        ('{"action": "swipe", "direction": "up"}', UP),
        ('{"action_type": "navigate_back"}', BACK),
        ('{"action": "type", "text": 1234}', typed("1234")),
        ('{"action": "type", "text": "\\ud83d\\ude42"}', typed("🙂")),
        ('{"point_2d": [12, 34], "type": "icon"}', CLICK),
        ('{"type": "tap", "x": 12, "y": 34}', CLICK),
        ("(12, 34)", CLICK),
        ("[10, 30, 14, 38]", CLICK),
        ('<points x1="12" y1="34" alt="the OK button">OK</points>', CLICK),
    ],
    "ui_tars": [
        ("Thought: Action: is a word\nAction: click(start_box='<|box_start|>(12,34)<|box_end|>')", CLICK),
        ("Thought: go. Action: click(start_box='(12,34)')", CLICK),
        ("Action: click(point='<point>12 34</point>')", CLICK),
        ("Action: click(start_box='[10, 30, 14, 38]')", CLICK),
        ("Action: select(start_box='(12,34)')", CLICK),
        ("click(12,34)", CLICK),
        ("Action: scroll(start_box='(12,34)', end_box='(12,8)')", SWIPE),
        ("Action: scroll(direction='down')", UP),
        ("Action: drag(start_point='<point>12 34</point>', end_point='<point>12 8</point>')", Action(Kind.DRAG, P, Q)),
        (r"Action: type(content='it\'s \"a\"\n')", typed('it\'s "a"\n')),
        ("Action: hotkey(key='ctrl c')\n\npress_back()", COPY, BACK),
        ("Action: hotkey(key='ctrl+c')", COPY),
        ("Action: call_user()", Action(Kind.IMPOSSIBLE)),
    ],
    "explain_action": [
        ("explain:click it.\tAction: click(start_box='(12,34)')", CLICK),
        ("Action: tap(start_box=<|box_start|>(12,34)<|box_end|>)", CLICK),
        ("Explain: swipe up\tAction: swipe(start_box='(12,34)', end_box='(12,8)')", SWIPE),
        (
            "Explain: a\tAction: type(start_box='(12,34)', text='the boys', girls' toys')",
            typed("the boys', girls' toys", P),
        ),
        ('Explain: a\tAction: TYPE("T")', typed("T")),
        ("Explain: a\tAction: SCROLL(-5)", Action(Kind.SCROLL, direction=Direction.UP, amount=5)),
        ("Explain: a\tAction: WAIT(3)", Action(Kind.WAIT, amount=3)),
        ("Explain: cannot complete it.\tAction: impossible", Action(Kind.IMPOSSIBLE)),
        ("Action: complete", Action(Kind.FINISHED)),
    ],
    "os_atlas": [
        ("thoughts:\nCLICK it\nactions:\nCLICK <point>[[12, 34]]</point>", CLICK),
        ("actions:\r\nCLICK [[12,34]]\r\n", CLICK),
        ("<|object_ref_start|>OK 2<|object_ref_end|><|box_start|>(10,30),(14,38)<|box_end|>", CLICK),
        ("OK button(10,30),(14,38)", CLICK),
        ("actions:\nSCROLL [DOWN]", UP),
        ("TYPE [a [b] c 2]", typed("a [b] c 2")),
        ("actions:\nHOTKEY [CTRL_C]\nPRESS_BACK", COPY, BACK),
        ("actions:\nPRESS_PGDN", Action(Kind.KEY, keys=("pgdn",))),
        ("actions:\nENTER", Action(Kind.SYSTEM_BUTTON, button=Button.ENTER)),
    ],
    "pyautogui": [
        (
            "## Thought:\nx\n## Action:\nClick\n## Code:\n```python\nimport pyautogui\npyautogui.click(12, 34)\n```",
            CLICK,
        ),
        ("import pyautogui; pyautogui.click((12, 34))  # there", CLICK),
        ("pyautogui.moveTo(12, 34, 0.5, 1)\npyautogui.click()", CLICK),
        ("pyautogui.click(12, 34, button='right')", Action(Kind.RIGHT_CLICK, P)),
        ("pyautogui.click(x=12, y=34, clicks=2)", Action(Kind.DOUBLE_CLICK, P)),
        ("pyautogui.moveTo(x=12, y=34)\npyautogui.dragTo(x=12, y=8, button='left')", Action(Kind.DRAG, P, Q)),
        ("pyautogui.moveTo(x=12, y=34)\npyautogui.scroll(-3)", Action(Kind.SCROLL, P, None, Direction.UP, amount=3)),
        ("pyautogui.hscroll(3, 12, 34)", Action(Kind.SCROLL, P, None, Direction.LEFT, amount=3)),
        ("pyautogui.scroll(page=-0.1)", UP),
        ("mobile.swipe(from_coord=(12, 34), to_coord=[12, 8])", SWIPE),
        ("pyautogui.hotkey('ctrl', 'c'); mobile.back()", COPY, BACK),
        ("pyautogui.press(['a', 'b'])", Action(Kind.KEY, keys=("a",)), Action(Kind.KEY, keys=("b",))),
        ('pyautogui.write("""a\n"b" c""", interval=0.1)', typed('a\n"b" c')),
    ],
}


@pytest.mark.parametrize(
    ("name", "text", "actions"), [(name, text, actions) for name, rows in VARIANTS.items() for text, *actions in rows]
)
def test_a_variant_parses_and_is_detected(name, text, actions):
    assert list(DIALECTS[name].parse(text, PIXELS).actions) == actions
    assert list(detect_dialect(text).parse(text, PIXELS).actions) == actions


def test_a_scroll_down_and_a_finger_moving_up_have_one_direction():
    said = DIALECTS["ui_tars"].parse("Action: scroll(direction='down')", PIXELS).actions[0]
    drawn = DIALECTS["pyautogui"].parse("mobile.swipe(from_coord=[500, 1800], to_coord=[500, 600])", PIXELS).actions[0]
    assert said.direction is drawn.direction is Direction.UP


NO_ACTION = [
    *("", " \n", "I would tap the blue button.", "Call (555, 0199)", "42", "{}", "[]", "null", "Action:", "actions:"),
    *(tool(action="click", coordinate=[12, 34])[:-20], tool(action="click"), tool(action="fly"), '{"action": ["x"]}'),
    *(f'{{"action": "click", "coordinate": {point}}}' for point in ("[NaN, 1]", "[1e999, 1]", "[1]", "[true, 1]")),
    '{"action": "click", "coordinate": [' + "9" * 5000 + ", 1]}",
    '{"action": "type", "text": "\\ud800"}',
    *("Action: click(start_box='(nan,nan)')", "pyautogui.click(x=inf, y=1)", "CLICK <point>[[nan,1]]</point>"),
    *("pyautogui.click(x=1+1, y=2)", "pyautogui.click(1, 2)\npyautogui.click(3,", "pyautogui.move(5, 5)"),
    *(
        start + opener * 50_000
        for start in ("", '{"a":', "{'a':", "pyautogui.click(", "HOTKEY ['a',")
        for opener in "(["
    ),
    *(piece * 8000 for piece in ("Action: ", "<tool_call>", "<think>", "text='", "click(", " " * 20 + "1", "a" * 24)),
    "pyautogui.click(1, 2)\n" * 10_000,
]


@pytest.mark.parametrize("text", NO_ACTION, ids=range(len(NO_ACTION)))
def test_a_reply_without_an_action_is_a_parse_error_in_every_dialect(text):
    for dialect in DIALECTS.values():
        with pytest.raises(ParseError) as raised:
            dialect.parse(text, PIXELS)
        assert len(str(raised.value)) < 200
    assert detect_dialect(text) is None


@pytest.mark.parametrize("form", ["{}", "pyautogui.click({}, 1)", "Action: type(content={})", "time.sleep(1); {}"])
def test_python_code_is_not_run(form, tmp_path):
    text = form.format(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    for dialect in DIALECTS.values():
        with contextlib.suppress(ParseError):
            dialect.parse(text, PIXELS)
    assert list(tmp_path.iterdir()) == []


TEXTS = [text for rows in VARIANTS.values() for text, *_ in rows]
SPLICES = [*"()[]{}'\",:=\\\n-.0", "", "null", "[]", "{}", "1e400", "nan", "None", "²", "٣", "true"]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(TEXTS), st.integers(0, 120), st.integers(0, 12), st.sampled_from(SPLICES + TEXTS))
def test_a_damaged_reply_gives_actions_or_a_parse_error(text, at, cut, splice):
    at %= len(text)
    damaged = text[:at] + splice + text[at + cut :]
    for dialect in DIALECTS.values():
        with contextlib.suppress(ParseError):
            assert dialect.parse(damaged, PIXELS).actions
    moved = rewrite_points(damaged, PIXELS, scale_of("norm1000", PIXELS.source))
    assert find_points(damaged) or moved == damaged


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_answers_of_the_public_samples_are_detected(shared):
    data = shared / "data"
    answers = {
        "explain_action": [
            row["messages"][1]["content"] for row in json.loads((data / "gelab/datas/sft.json").read_text())
        ],
        "os_atlas": [row["conversations"][1]["value"] for path in data.glob("osatlas/*.jsonl") for row in lines(path)],
        "pyautogui": [step["value"]["code"] for step in lines(data / "agentnet/raw_example.jsonl")[0]["traj"]],
        "ui_tars": [
            turn["content"]
            for turn in json.loads((data / "chat/uitars_training_example.json").read_text())
            if turn["role"] == "assistant"
        ],
    }
    for name, texts in answers.items():
        assert {detect_dialect(text).name for text in texts} == {name}
        if name != "pyautogui":  # the others are written back to the letter, but for a space
            dialect = DIALECTS[name]
            written = [dialect.write(dialect.parse(text, PIXELS), PIXELS) for text in texts]
            assert [text.replace(" ", "") for text in written] == [text.replace(" ", "") for text in texts]


def test_real_replies_give_the_points_that_their_authors_recorded(shared):
    for row in lines(shared / "data/screenspot_v2/maiui_predictions.jsonl"):
        reply = DIALECTS["json"].parse(row["raw_response"], scale_of("norm1000", Size(*row["img_size"])))
        assert reply.actions[0].point == pytest.approx(row["pred"])

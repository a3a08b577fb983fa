import pytest

from vlsft.gui.frames import Scale, scale_of
from vlsft.gui.geometry import Size
from vlsft.gui.points import announced_frame, find_points, rewrite_points, unmarked_pairs

SCREEN = Size(1000, 2000)
SOURCE, TARGET = scale_of("pixels", SCREEN), Scale(SCREEN, Size(500, 500))
BEFORE = {"X2": "300", "Y2": "800", "X": "120", "Y": "440"}
AFTER = {"X2": "150", "Y2": "200", "X": "60", "Y": "110"}

FORMS = [
    "click(start_box='<|box_start|>($X,$Y)<|box_end|>')",
    "swipe(start_box='($X,$Y)', end_box=($X2, $Y2))",
    "my_own_verb(point='<point>$X $Y</point>')",
    "<|object_ref_start|>item 2, 3<|object_ref_end|><|box_start|>($X,$Y),($X2,$Y2)<|box_end|>",
    "<ref>OK</ref><box>[[$X, $Y, $X2, $Y2]]</box>",
    "actions:\nCLICK <point>[[$X,$Y]]</point>",
    '{"action": "swipe", "coordinate": [$X, $Y], "coordinate2": [$X2, $Y2], "time": 2}',
    '{"coordinate": ["$X", "$Y"]}',
    '{\n        "coordinate": [\n            $X,\n            $Y\n        ]\n}',
    '{"arguments": "{\\"coordinate\\": [$X, $Y]}"}',
    '[{"bbox_2d": [$X, $Y, $X2, $Y2], "label": "room (1, 2)"}, {"point_2d": [$X2, $Y2]}]',
    '{"points": [[$X, $Y], [$X2, $Y2]], "size": [3, 4]}',
    '{"POINT":[$X,$Y],"to":[$X2,$Y2]}',
    '{"touch_yx": [$Y, $X], "yx_lift": [$Y2, $X2]}',
    '{"action_type": "click", "y": $Y, "x": $X}',
    '{"x": $X, "y": $Y, "width": $X2, "height": $Y2}',
    '{"x_min": $X, "x_max": $X2, "y_min": $Y, "y_max": $Y2}',
    '{"left": $X, "top": $Y, "right": $X2, "bottom": $Y2}',
    '<node bounds="[$X,$Y][$X2,$Y2]"/>',
    '<points x1="$X" y1="$Y" x2="$X2" y2="$Y2" alt="2, 3">OK</points>',
    "pyautogui.click(button='left', x=$X, y=$Y, clicks=2)",
    "pyautogui.click($X, $Y, 2, 0.25)",
    "pyautogui.scroll(-3, $X, $Y)",
    "pyautogui.moveTo($X, $Y)\npyautogui.dragTo($X2, $Y2, 1)",
    "mobile.swipe(from_coord=[$X, $Y], to_coord=($X2, $Y2))",
    "swipe(start_x=$X, start_y=$Y, end_x=$X2, end_y=$Y2)",
    'do(action="Tap", element=[$X,$Y])',
    "tap($X,$Y)",
    "long_press($X, $Y, 2)",
    "swipe($X, $Y, $X2, $Y2, 500)",
    "swipe(($X, $Y), ($X2, $Y2))",
    "adb shell input swipe $X $Y $X2 $Y2 300",
    "CLICK: ($X, $Y)",
    "CLICK [$X, $Y]",
    "tap $X $Y",
    "($X, $Y)",
    "[$X, $Y, $X2, $Y2]",
    "$X, $Y",
    "x=$X, y=$Y",
    "<think>Row 2, 3 down.</think><answer>($X, $Y)</answer>",
    "It is the second one.\n($X, $Y)",
    "The search icon is at ($X, $Y).",
    "The coordinates of the button are [$X, $Y].",
    "Click the blue button at ($X, $Y), then swipe from ($X, $Y) to ($X2, $Y2).",
    "Thought: the icon near ($X, $Y) opens it.\nAction: click(start_box='($X,$Y)')",
    "Goal: call (555, 0199). History: step1: tap($X,$Y); step2: type(text='it's (7, 8)'); step3: tap($X2,$Y2)",
    "Step 1: TYPE [tap(1,2)]; Step 2: CLICK <point>[[$X,$Y]]</point>; Step 3: TYPE [x]",
    "Previous taps:\nStep 1: ($X, $Y)\nStep 2: ($X2, $Y2)",
    "Previous taps:\n1. ($X, $Y)\n- ($X2, $Y2)",
    "type(content='') # then\nclick(start_box='($X,$Y)')",
    "The text='a' here, then click($X, $Y)",
    "Goal: type 'hello' there. History: tap($X,$Y); tap(start_box='($X2,$Y2)')",
    "The text='a' here, then click($X, $Y), type(text='b')",
    'mouseClick($X, $Y), {"clickPoint": [$X2, $Y2]}',
    "点击($X, $Y)",
]
PROSE = [
    "call (555, 0199)",
    "Call me at (555, 1234) today",
    "(555, 0199)",
    "1,200",
    "Solve for x=3, y=4 and plot the point (3, 4).",
    "Navigate to coordinates (48.8566, 2.3522)",
    "Location: (37, 122) on the map, pages [12, 34]",
    "Set width=800, height=600",
    'resize({"width": 800, "height": 600})',
    "Tap 3 times, then scroll 2, 3 or 4 pages",
    "Set the screen resolution to 1000x2000",
    "type(content='click(12, 34)')",
    "pyautogui.write('tap(1,2)')",
    '{"action": "type", "text": "\\"coordinate\\": [5, 6]"}',
    "TYPE [(12, 34)]",
    "the endpoint=(1, 2)",
]


def filled(form, numbers):
    for name, number in numbers.items():
        form = form.replace("$" + name, number)
    return form


@pytest.mark.parametrize("form", FORMS)
def test_points_are_rewritten_in_place(form):
    assert rewrite_points(filled(form, BEFORE), SOURCE, TARGET) == filled(form, AFTER)
    assert find_points(filled(form, BEFORE))[0] == (120, 440)


@pytest.mark.parametrize("text", PROSE)
def test_prose_and_typed_text_are_left_alone(text):
    assert find_points(text) == []
    assert rewrite_points(text, SOURCE, TARGET) == text


def test_a_pair_that_nothing_marks_is_reported_and_not_guessed():
    text = "Try the one near (120, 440), or call (555, 0199)."
    assert (find_points(text), unmarked_pairs(text)) == ([], [(120, 440)])


def test_fractions_become_whole_numbers_and_back():
    shares = scale_of("norm1", SCREEN)
    assert rewrite_points("click(x=.12, y=5e-02)", shares, SOURCE) == "click(x=120, y=100)"
    assert rewrite_points("click(x=120, y=100)", SOURCE, shares) == "click(x=0.12, y=0.05)"


@pytest.mark.parametrize("form", ["({}, {})", "CLICK [{}, {}]"])
def test_unrounded_points_are_points(form):
    assert rewrite_points(form.format(120.125, 439.8351648), SOURCE, TARGET) == form.format(60, 110)


def test_a_point_off_the_screen_is_found():
    assert find_points('{"coordinate": [-5, 99999]}') == [(-5, 99999)]


def test_the_size_that_a_tool_prompt_states_follows_the_points():
    prompt = "* The screen's resolution is {}.\n"
    assert rewrite_points(prompt.format("1000x2000"), SOURCE, TARGET) == prompt.format("500x500")


@pytest.mark.parametrize(
    ("prompt", "frame"),
    [
        ("Coordinates are normalized to 0-1000.", "norm1000"),
        ("Give the point in the range [0, 1000].", "norm1000"),
        ("x and y are integers between 0 and 999", "norm1000"),
        ("All positions use a 0\u20131000 scale.", "norm1000"),
        ("Coordinates:\n- (0,0) is top left, and (1000,1000) is bottom right", "norm1000"),
        ("坐标范围为0-1000", "norm1000"),
        ("* The screen's resolution is 999x999.", "norm1000"),
        ("Use relative coordinates from 0.0 to 1.0.", "norm1"),
        ("The coordinates lie in [0,1].", "norm1"),
        ("* The screen's resolution is 1092x2408.", None),
        ("Filter prices to 0-1000 dollars. Give coordinates in pixels.", None),
        ("Rate it from 0 to 10, and give the coordinates.", None),
        ('{"coordinate": [0, 1]}', None),
    ],
)
def test_a_prompt_announces_its_frame(prompt, frame):
    assert announced_frame(prompt) == frame

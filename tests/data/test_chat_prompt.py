import pytest

from vlsft.data.chat_prompt import prompt_like
from vlsft.data.convention import Convention
from vlsft.data.prompt import render_request
from vlsft.data.sample import Message, Origin, Sample, Screenshot
from vlsft.gui.geometry import Size
from vlsft.gui.resize import AreaLimits

RESIZE = AreaLimits(28, 3136, 200704)
SHOTS = [Screenshot("a.png", Size(1080, 2400)), Screenshot("b.png", Size(1920, 1080))]


def request(form, system, goal, shot):
    before, after = form.replace("GOAL", goal).split("<image>")
    turn = Message("user", tuple(part for part in (before, shot, after) if part))
    return (Message("system", (system.replace("SIZE", str(RESIZE(shot.size))),)), turn) if system else (turn,)


def sample(messages):
    return Sample("", "", "", Origin("", 1), (*messages, Message("assistant", ("tap",), True)))


@pytest.mark.parametrize("goals", [["tap the red one", "tap the blue one"], ["tap the red one"]])
@pytest.mark.parametrize("system", ["", 'The screen is SIZE. Write {"x": 1} and {name}.'])
@pytest.mark.parametrize("form", ["<image>GOAL", "GOAL<image>", "<image>\nGOAL", "Task: GOAL\nScreen: <image>"])
def test_a_new_goal_is_asked_as_the_rows_asked_theirs(form, system, goals):
    if len(goals) == 1 and form.startswith("Task"):
        form = "<image>Task: GOAL"  # one text does not show which of its labels the goal follows
    prompt = prompt_like([sample(request(form, system, goal, SHOTS[0])) for goal in goals], RESIZE)
    asked = render_request(SHOTS[1], "open mail", [], Convention("resized", prompt=prompt), RESIZE)
    assert asked == request(form, system, "open mail", SHOTS[1])


def test_rows_with_no_common_form_give_no_prompt():
    forms = ["<image>GOAL", "GOAL<image>"]
    assert prompt_like([sample(request(form, "", "go", SHOTS[0])) for form in forms], RESIZE) is None
    assert prompt_like([sample(request(forms[0], system, "go", SHOTS[0])) for system in "ab"], RESIZE) is None

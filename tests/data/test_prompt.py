from dataclasses import replace

import pytest

from vlsft.data.convention import Convention
from vlsft.data.episode import Episode, Step
from vlsft.data.prompt import Earlier, load_prompt, render_episode, render_request
from vlsft.data.sample import Origin, Screenshot
from vlsft.data.yaml_files import shipped_files
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Kind, Target
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.geometry import Point, Size
from vlsft.gui.resize import AreaLimits

RESIZE = AreaLimits(28, 3136, 1_003_520)
PHONE = Size(1080, 2400)


def step(number, size=PHONE, action=None, **more):
    target = Target((action or Action(Kind.CLICK, Point(540, 100 * (number + 1))),), size)
    more = {"instruction": f"tap {number}", "thought": f"thinking {number}"} | more
    return Step(f"e/{number}", Origin("a.json", 1), Screenshot(f"{number}.png", size), target, **more)


def render(steps, prompt="default", goal="Buy a chair", frame="pixels", dialect="json", system=None):
    convention = Convention(frame, dialect, load_prompt(prompt), system)
    return list(render_episode(Episode("e", goal, tuple(steps)), convention, RESIZE))


def spelled(messages):
    return "|".join("".join(part if isinstance(part, str) else f"<{part.path}>" for part in m.parts) for m in messages)


@pytest.fixture
def own(tmp_path):
    def write(text):
        (tmp_path / "prompt.yaml").write_text(text)
        return tmp_path / "prompt.yaml"

    return write


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("prompt", shipped_files("prompts"))
def test_inference_sees_what_training_saw_after_a_trip_through_the_checkpoint(tmp_path, prompt, dialect):
    steps = [step(number) for number in range(13)]
    Convention("resized", dialect, load_prompt(prompt)).save(tmp_path)
    convention = Convention.load(tmp_path)
    for at, sample in enumerate(render(steps, prompt, frame="resized", dialect=dialect)):
        history = [Earlier(one.target.actions, one.screenshot, one.instruction) for one in steps[:at]]
        history = [] if prompt == "grounding" else history
        instruction = f"tap {at}" if prompt in ("grounding", "instruction") else None
        request = render_request(steps[at].screenshot, "Buy a chair", history, convention, RESIZE, instruction)
        assert request == sample.messages[:-1]
        assert [message.labelled for message in sample.messages] == [False] * len(request) + [True]


def test_a_prompt_of_whole_turns_alone_refuses_a_step_without_its_screenshot(own):
    prompt = load_prompt(own('user: "{goal}{screenshot}"\nhistory: {screenshots: 2}'))
    convention, first, now = Convention("pixels", "json", prompt), step(0), step(1).screenshot
    shown = render_request(now, "Go", [Earlier(first.target.actions, first.screenshot)], convention, RESIZE)
    assert "<0.png>" in spelled(shown)
    with pytest.raises(ValueError, match="would not read the history"):
        render_request(now, "Go", [Earlier(first.target.actions)], convention, RESIZE)


def test_history_points_are_in_the_models_frame_for_their_own_screenshot():
    tap = Action(Kind.CLICK, Point(540, 2273))
    last = render([step(0, action=tap), step(1, Size(2400, 1080))], frame="resized")[-1]
    assert "[336, 1405]" in spelled(last.messages[1:2])


def test_the_history_is_the_last_actions_under_their_own_numbers():
    text = spelled(render([step(number) for number in range(13)])[-1].messages[1:2])
    assert [line.split(":")[0] for line in text.splitlines()[2:-1]] == [f"Step {at}" for at in range(3, 13)]


def test_earlier_screenshots_are_turns_and_older_steps_are_lines():
    messages = render([step(number) for number in range(6)], "history")[-1].messages
    assert [part.path for one in messages for part in one.parts if isinstance(part, Screenshot)] == [
        f"{at}.png" for at in (2, 3, 4, 5)
    ]
    assert [message.role for message in messages] == ["system", *["user", "assistant"] * 4]
    assert [spelled(messages).count(f"[540, {100 * (at + 1)}]") for at in range(6)] == [1] * 6


def test_what_repeats_comes_first():
    _, second, third = (spelled(sample.messages) for sample in render([step(0), step(1), step(2)]))
    assert third.startswith(second.partition("Screen now")[0])
    one, other = render([step(0), replace(step(0), instruction="another")], goal=None)
    assert spelled(other.messages).startswith(spelled(one.messages).partition("tap 0")[0])
    assert one.messages[1].parts[0] == step(0).screenshot
    assert (
        render([step(0, Size(1920, 1080))], frame="resized")[0].messages[0]
        == render([step(0)], frame="resized")[0].messages[0]
    )


def test_a_users_text_stays_text():
    text = "{screenshot} {goal} {{history}} {0} %s \\1 <image>"
    sample = render([step(0, action=Action(Kind.OPEN_APP, text="{goal}")), step(1)], goal=text, system=text)[-1]
    assert sample.messages[0].parts == (text,)
    assert text in sample.messages[1].parts[0] and '"{goal}"' in sample.messages[1].parts[0]
    assert len(sample.screenshots) == 1


def test_a_vendors_prompt_keeps_its_braces_and_states_the_size_seen(own):
    file = own('system: \'{"a": {"b": 1}} {{name}} {} is {width}x{height}\'\nuser: "{screenshot}{goal}"')
    assert render([step(0)], file, frame="resized")[0].messages[0].parts == ('{"a": {"b": 1}} {name} {} is 672x1484',)


def test_thoughts_are_in_the_answer_only_when_asked_for_and_never_in_the_history():
    assert "thinking" not in spelled(render([step(0), step(1)])[-1].messages)
    *request, answer = render([step(0), step(1)], "thoughts")[-1].messages
    assert "thinking 1" in spelled([answer]) and "thinking" not in spelled(request)


def test_the_datasets_own_history_replaces_the_actions():
    text = spelled(render([step(0), step(1, history=("[link] Trucks -> CLICK",))])[-1].messages[1:2])
    assert "Step 1: [link] Trucks -> CLICK" in text and "540" not in text


def test_a_prompt_with_step_instructions_does_not_pass_off_the_goal_as_one():
    problem, sample = render([step(0, instruction=None), step(1)], "instruction")
    assert "no instruction of its own" in problem.cause and "This step: tap 1" in spelled(sample.messages)


def test_a_step_of_unknown_size_is_not_converted_to_another_frame():
    steps = [step(0, usable_frames=("pixels",))]
    assert render(steps)[0].id == "e/0"
    assert "only replies in pixels can be scored" in render(steps, frame="norm1000")[0].cause


def test_a_screenshot_that_the_model_cannot_take_is_that_steps_problem():
    problem, sample = render([step(0, Size(2048, 9)), step(1)], frame="resized")
    assert "2048x9" in problem.cause and sample.id == "e/1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('system: Hi\nuser: "{screenshot}{gaol}"', r"line 2: user: \{gaol\} is no placeholder.*did you mean 'goal'"),
        ('user: "{goal}"', r"line 1: user: it must hold \{screenshot\} exactly once"),
        ('user: "{screenshot}"', r"line 1: user: .*\{goal\} or \{instruction\}"),
        ("user: {screenshot}", r"line 1: user: .*quotes"),
        ('user: "{screenshot}{goal}"\nhistory:\n  screenshot: 2', "line 3: history.screenshot: .*'screenshots'"),
        ('user: "{screenshot}{goal}"\nhistory:\n  actions: -1', "line 3: history.actions: it must be a count or `all`"),
        ('user: "{screenshot}{goal}"\nhistory:\n  actions: 3', r"history.actions is 3, and `user` has no \{history\}"),
        ("system: Hi", "user: this key is required"),
    ],
)
def test_a_mistake_in_a_prompt_names_its_place(own, text, message):
    with pytest.raises(UserError, match=message):
        load_prompt(own(text))

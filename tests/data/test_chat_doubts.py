"""Answers whose numbers may be points, and answers that may be actions."""

import pytest

from tests.support.rows import PHONE, chat, load, picture, transcript, write_rows
from vlsft.errors import UserError

TAP = "Action: click(start_box='(540,1200)')"
UNKNOWN_FORMS = [
    "The icon (540, 1200) looks right",
    "The icon [540 1200] looks right",
    "Tap at 540, 1200 to open it",
    "Click on the gear, 540 1200, and wait",
    "I would use x=540, y=1200 here",
    "点击\uff08540\uff0c1200\uff09",
    "The gear[[540, 1200, 600, 1300]] opens it",
    "Action: pinch(540, 1200, 2)",
    '{"action": "click", "params": [540, 1200]}',
    '{"op": "click", "cx": 540, "cy": 1200}',
    "<loc_540><loc_1200>",
    "<x>540</x><y>1200</y>",
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screens")
    picture(folder / "a.png", PHONE)

    def read(*answers, **flags):
        rows = [chat(answer=answer) if isinstance(answer, str) else answer for answer in answers]
        return load(write_rows(folder / "rows.jsonl", rows), **flags)

    return read


def answers(loaded):
    return [transcript(sample)[-1][1] for sample in loaded.samples]


@pytest.mark.parametrize("answer", UNKNOWN_FORMS)
def test_points_in_an_unknown_form_never_train_unscaled(read, answer):
    with pytest.raises(UserError, match=r"(?s)y 1200.*1080x2400.*--coordinates"):
        read(answer)
    [problem] = read(TAP, answer, coordinates="pixels").problems
    assert problem.record == 2 and "(540, 1200) in a form that is not known as a point" in problem.cause
    for unchanged in ("as_written", "model"):
        assert answers(read(answer, coordinates=unchanged)) == [answer]


def test_a_stroke_is_not_rescaled_at_one_end_only(read):
    [problem] = read('{"action": "swipe", "start": [540, 1200], "stop": [540, 300]}', coordinates="pixels").problems
    assert "(540, 300)" in problem.cause


@pytest.mark.parametrize(
    "answer",
    [
        "call (555, 0199)",
        "The score was (3, 4) at half time",
        "solve x=3, y=4",
        "Its coordinates (48.8566, 2.3522) are in Paris",
        "Click the offer for 1,200 dollars at 12:30",
        "color: rgb(255, 200, 100)",
        "Thought: the range is (100, 200).\nAction: type(content='f(100, 200)')",
    ],
)
def test_other_numbers_need_no_flag_and_stay(read, answer):
    assert answers(read(answer)) == answers(read(answer, coordinates="pixels")) == [answer]


def test_prose_beside_an_action_stays_and_is_counted(read):
    loaded = read(f"Thought: call (555, 1234)\n{TAP}", coordinates="pixels")
    assert answers(loaded) == ["Thought: call (555, 1234)\nAction: click(start_box='(336,742)')"]
    assert "stays as written" in loaded.notes[-1]


@pytest.mark.parametrize("answer", ["3, 4", "250, 300", "[1, 2, 3, 4]", "The vertex is at (3, 4)"])
def test_the_answer_to_a_question_is_not_rescaled(read, answer):
    loaded = read(TAP, answer, "(540, 1200)", coordinates="pixels")
    assert [sample.origin.record for sample in loaded.samples] == [1, 3]
    assert [(problem.record, "may or may not be a point" in problem.cause) for problem in loaded.problems] == [
        (2, True)
    ]
    text_only = chat("Which?", answer, images=[])
    assert answers(read(text_only)) == answers(read(text_only, coordinates="norm1000", frame="norm1")) == [answer]


def test_bare_numbers_are_points_where_most_answers_are(read):
    assert answers(read("540, 1200", "1080 2400", "8, 16", coordinates="pixels")) == ["336, 742", "672 1484", "5, 10"]
    assert not read("3, 4", "1, 2", coordinates="pixels").samples


@pytest.mark.parametrize(
    ("answer", "written"),
    [
        ("Action: pinch(start_box='(540,1200)')", "Action: pinch(start_box='(336,742)')"),
        ('<tool_call>\n{"name": "mobile_use", "arguments": {"action": "pinch"}}\n</tool_call>', None),
        ("pyautogui.pinch()", None),
        ("actions:\nPINCH", None),
        ('{"action": "pinch"}', None),
    ],
)
def test_an_unknown_action_is_named_and_is_a_bad_row_in_a_declared_dialect(read, answer, written):
    loaded = read(answer, coordinates="pixels")
    assert answers(loaded) == [written or answer]
    assert "cannot be scored" in loaded.notes[-1] and "pinch" in loaded.notes[-1].lower()
    [problem] = read(answer, "It is sunny", TAP, coordinates="pixels", dialect="ui_tars").problems
    assert problem.record == 1 and "unknown action" in problem.cause

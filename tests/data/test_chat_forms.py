import base64
import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from tests.support.rows import chat, load, picture, transcript, write_rows
from vlsft.errors import UserError

CLEAN = [("user", "[a.png]Go", False), ("assistant", "7", True)]


def turns(*pairs, key=("role", "content")):
    return [dict(zip(key, pair, strict=True)) for pair in pairs]


def sharegpt(*pairs):
    return turns(*pairs, key=("from", "value"))


@pytest.fixture
def read(tmp_path):
    picture(tmp_path / "a.png")
    picture(tmp_path / "b.png")

    def read(row, **flags):
        loaded = load(write_rows(tmp_path / "rows.jsonl", [row]), **flags)
        return loaded.problems[0].cause if loaded.problems else transcript(loaded.samples[0])

    return read


@pytest.mark.parametrize(
    "row",
    [
        chat(answer="7"),
        chat(answer=7, question="Go"),
        chat(answer="7") | {"images": "a.png", "system": None, "videos": [], "objects": None, "tools": None},
        chat(answer="7", images=[{"bytes": None, "path": ".\\a.png"}]),
        {"Messages": json.dumps(chat(answer="7")["messages"]), "IMAGES": "['a.png']", "system": float("nan")},
        {"conversations": sharegpt(("human", "<image>Go"), ("gpt", "7")), "image": "a.png"},
        {"conversation": [{"assistant": "7", "human": "<image>Go"}], "images": ["a.png"]},
        {"query": "<img>a.png</img>Go", "response": "7"},
        {"problem": "<image>Go", "solution": "7", "image": "a.png"},
        {"question": "Go", "answers": ["7", "seven"], "image": "a.png"},
        {"instruction": "Go", "input": "", "output": "7", "images": ["a.png"]},
        {
            "messages": turns(
                ("user", [{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": "Go"}]),
                ("assistant", [{"type": "text", "text": "7"}]),
            )
        },
        {"messages": turns(("user", [{"type": "image", "image": "a.png"}, {"text": "Go"}]), ("assistant", "7"))},
        {
            "messages": turns(
                ("user", [{"type": "image", "text": None}, {"type": "text", "text": "Go"}]), ("assistant", "7")
            ),
            "images": ["a.png"],
        },
    ],
)
def test_every_form_gives_the_same_sample(read, row):
    assert read(row) == CLEAN


def test_columns_are_renamed_first(read):
    row = {"Task": "Go", "label": "7", "response": "wrong", "shot": "a.png"}
    assert read(row, columns={"task": "query", "label": "response", "shot": "images"}) == CLEAN


def test_history_pairs_and_alpaca_input(read):
    row = {"instruction": "Add", "input": "3 4", "output": "7", "history": [["Hi", "Hello"]], "images": None}
    assert [text for _, text, _ in read(row)] == ["Hi", "Hello", "Add\n3 4", "7"]


def test_an_unknown_step_format_is_not_taken_for_question_and_answer(read):
    with pytest.raises(UserError, match="No template fits"):
        read({"instruction": "Search", "action": "type", "text": "cats", "shot": "a.png"})


def test_csv_and_parquet_with_embedded_pictures(tmp_path):
    content = picture(tmp_path / "a.png").read_bytes()
    encoded, messages = base64.b64encode(content).decode(), chat(answer="7")["messages"]
    with (tmp_path / "rows.csv").open("w", newline="") as stream:
        cells = ["a.png", '["a.png"]', encoded, f"data:image/png;base64,{encoded}"]
        csv.writer(stream).writerows([["messages", "images"], *([json.dumps(messages), cell] for cell in cells)])
    table = pyarrow.Table.from_pylist([{"messages": messages, "images": [{"bytes": content, "path": "gone.png"}]}])
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    samples = load(tmp_path / "rows.csv", tmp_path / "rows.parquet").samples
    assert len(samples) == 5
    for sample in samples:
        with open(sample.screenshots[0].path, "rb") as stream:
            assert stream.read() == content


@pytest.mark.parametrize("question", ["<image>Tap", "<image>\nTap", "Tap<image>"])
def test_a_placeholder_needs_no_newline(read, question):
    assert read(chat(question))[0][1] == question.replace("<image>", "[a.png]")


def test_images_fill_the_user_turns_in_order_and_other_tags_are_text(read):
    messages = turns(
        ("user", "<image><video>"),
        ("assistant", "type <image>"),
        ("user", "<|image_pad|><image>"),
        ("assistant", "<video>"),
    )
    assert [
        text for _, text, _ in read({"messages": messages, "images": ["b.png", "a.png"]}, system="See <image>")
    ] == [
        "See <image>",
        "[b.png]<video>",
        "type <image>",
        "<|image_pad|>[a.png]",
        "<video>",
    ]


def test_a_rows_own_system_prompt_wins_and_that_is_said(tmp_path):
    rows = [chat("Go", images=[]), chat("Go", images=[], system="column"), chat("Go", images=[], system="column")]
    rows[2]["messages"].insert(0, {"role": "system", "content": ""})
    loaded = load(write_rows(tmp_path / "rows.jsonl", rows), system="flag")
    assert [transcript(sample)[0][1] for sample in loaded.samples] == ["flag", "column", ""]
    assert any("2 row(s) keep their own system prompt" in note for note in loaded.notes)


@pytest.mark.parametrize(
    ("marks", "loss_scale", "labelled"),
    [
        ([{}, {}, {}], "default", "012"),
        ([{}, {"loss": False}, {}], "default", "02"),
        ([{"weight": 0}, {"loss": "false"}, {"loss_scale": 1.0}], "default", "2"),
        ([{}, {}, {"loss": False}], "default", "01"),
        ([{}, {}, {}], "last_round", "2"),
        ([{"loss": True}, {}, {}], "last_round", "02"),
        ([{}, {"loss": False}, {}], "all", "q0qq2"),
    ],
)
def test_which_turns_are_labelled(read, marks, loss_scale, labelled):
    messages = []
    for index, mark in enumerate(marks):
        messages += [{"role": "user", "content": "q"}, {"role": "assistant", "content": str(index), **mark}]
    found = read({"messages": messages}, loss_scale=loss_scale)
    assert len(found) == 6
    assert "".join(text for _, text, on in found if on) == labelled


CALL = {"name": "look", "arguments": {"at": "é"}}
OPENAI_CALL = {"type": "function", "function": {"name": "look", "arguments": json.dumps(CALL["arguments"])}}


@pytest.mark.parametrize(
    "messages",
    [
        turns(
            ("user", "q"),
            ("tool_call", json.dumps(CALL)),
            ("tool_call", CALL),
            ("tool", "1"),
            ("tool_response", "2"),
            ("assistant", "a"),
        ),
        sharegpt(
            ("human", "q"),
            ("function_call", json.dumps([CALL, CALL])),
            ("observation", "1"),
            ("observation", "2"),
            ("gpt", "a"),
        ),
        [
            *turns(("user", "q")),
            {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL] * 2},
            *turns(("tool", "1"), ("tool", 2), ("assistant", "a")),
        ],
        turns(
            ("user", "q"),
            ("assistant", [{"type": "tool_use", "name": "look", "input": {"at": "é"}}] * 2),
            ("user", [{"type": "tool_result", "content": text} for text in "12"]),
            ("assistant", "a"),
        ),
    ],
)
def test_tools_calls_and_results_take_the_models_own_form(read, messages):
    system, *rest = read({"messages": messages, "tools": json.dumps([{"name": "look"}])})
    assert system[1].startswith("You are a helpful assistant.\n\n# Tools\n")
    assert '<tools>\n{"type": "function", "function": {"name": "look"}}\n</tools>' in system[1]
    assert rest == [
        ("user", "q", False),
        ("assistant", "\n".join(['<tool_call>\n{"name": "look", "arguments": {"at": "é"}}\n</tool_call>'] * 2), True),
        ("user", "<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>", False),
        ("assistant", "a", True),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (chat("<image><image>"), "2 <image> placeholder(s) but 1 image(s)"),
        (chat(images=["a.png", "b.png"]), "1 <image> placeholder(s) but 2 image(s)"),
        (chat() | {"images": None}, "1 <image> placeholder(s) but 0 image(s)"),
        (chat([{"type": "image", "image": "b.png"}]), "both image parts and an `images` column"),
        (chat(answer=None), "must be text, and is null"),
        (chat(answer=" "), "no answer"),
        (chat(answer="\ud83d"), "half of a character"),
        (chat(videos=["a.mp4"]), "only images are supported"),
        (chat(images=[3]), "an image must be a path"),
        (chat(answer="It is at <bbox>"), "no `objects`"),
        ({"messages": turns(("user", "q"))}, "there is no assistant turn"),
        ({"messages": turns(("narrator", "q"))}, "unknown role 'narrator'"),
        ({"messages": [{"role": "assistant", "content": "a", "loss": False}]}, "no assistant turn is labelled"),
        ({"messages": [{"role": "assistant", "content": "a", "loss_scale": 2}]}, "weights other than 0 and 1"),
        (
            {"messages": turns(("user", "q"), ("tool_call", "{oops"))},
            "a tool call is a string that holds no valid JSON",
        ),
    ],
)
def test_a_bad_row_names_its_cause(read, row, cause):
    assert cause in read(row)


def test_a_question_alone_serves_inference(read):
    assert read({"query": "Go", "image": "a.png"}, needs={"need_answers": False}) == CLEAN[:1]


def test_the_ui_tars_list_trains_on_its_last_turn_only(shared, tmp_path):
    example = shared / "data/chat/uitars_training_example.json"
    [problem] = load(example).problems
    assert (problem.record, problem.cause) == (1, "it has 4 <image> placeholder(s) but 0 image(s)")
    row = {"messages": json.loads(example.read_text()), "images": [str(picture(tmp_path / "a.png", (560, 280)))] * 4}
    [sample] = load(write_rows(tmp_path / "rows.jsonl", [row]), coordinates="norm1000").samples
    assert len(sample.screenshots) == 4
    assert [text for _, text, on in transcript(sample) if on] == [
        "Action: click(start_box='<|box_start|>(164,61)<|box_end|>')"
    ]


def test_the_public_llava_rows(shared):
    samples = load(shared / "data/chat/qwen/demo/single_images.json").samples
    assert [transcript(sample)[1][1] for sample in samples] == ["Yes", "6", "2014"]
    assert transcript(samples[2])[0][1] == "In which year the value was 51?\n[10149.png]"

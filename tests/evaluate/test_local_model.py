import json
import os
import shutil

import pytest

from tests.support.evaluation import evaluate, grounding_set, read_lines, vlsft, write_lines
from tests.support.ranks import run_ranks


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Five rows with 0, 1 or 2 images, where the first and the last share one."""
    folder = tmp_path_factory.mktemp("rows")
    grounding_set(folder, 3, per_screen=1, size=(84, 140))
    images = [["taps0.png"], [], ["taps1.png", "taps2.png"], [], ["taps0.png"]]
    records = [
        {
            "id": f"r{at}",
            "query": "<image>" * len(shots) + "go " * at,
            "response": "Action: wait()" + "\n" * at,
            "images": shots,
        }
        for at, shots in enumerate(images)
    ]
    return write_lines(folder / "rows.jsonl", records)


@pytest.fixture
def flags(tiny_model, rows):
    return "--model", tiny_model, "--dataset", rows, "--max_new_tokens", 6


def replies_in(file):
    return [(line["id"], line["response"]) for line in read_lines(file)]


def test_batch_size_and_ranks_change_nothing_and_no_sample_is_scored_twice(tmp_path, flags):
    first = evaluate(tmp_path / "1x1", *flags, "--max_batch_size", 1)
    expected = replies_in(tmp_path / "1x1/predictions.jsonl")
    assert [key for key, _ in expected] == [f"r{at}" for at in range(5)] and len({text for _, text in expected}) > 1
    summaries = {"1x4": evaluate(tmp_path / "1x4", *flags, "--max_batch_size", 4)}
    for batch in (1, 4):
        output = tmp_path / f"2x{batch}"
        assert run_ranks(vlsft, 2, "eval", *flags, "--max_batch_size", batch, "--output_dir", output) == [0, 0]
        summaries[output.name] = json.loads((output / "summary.json").read_text())
        assert not list(output.glob("*rank*"))
    for name, summary in summaries.items():
        assert replies_in(tmp_path / name / "predictions.jsonl") == expected
        assert summary["samples"] + summary["text_samples"] == 5
        assert (summary["eval_loss"], summary["eval_token_acc"]) == pytest.approx(
            (first["eval_loss"], first["eval_token_acc"]), rel=1e-5
        )


def test_an_interrupted_run_keeps_its_replies_and_asks_only_for_the_rest(tmp_path, flags, capsys):
    whole = evaluate(tmp_path / "out", *flags)
    file = tmp_path / "out/predictions.jsonl"
    lines, expected = read_lines(file), replies_in(file)
    (tmp_path / "out/summary.json").unlink()
    write_lines(tmp_path / "out/predictions.rank1.jsonl", [lines[2] | {"response": "from another rank"}])
    file.write_text(json.dumps(lines[3] | {"response": "kept"}) + "\n" + json.dumps(lines[0])[:40])
    resumed = evaluate(tmp_path / "out", *flags)
    expected[2:4] = [("r2", "from another rank"), ("r3", "kept")]
    assert replies_in(file) == expected and resumed["eval_loss"] == pytest.approx(whole["eval_loss"])
    assert "Continuing: 2 of 5" in capsys.readouterr().err


def test_a_run_does_not_continue_with_other_weights_data_or_settings(tmp_path, tiny_model, rows, capsys):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    flags = ("--model", model, "--max_new_tokens", 2, "--dataset", rows)
    evaluate(tmp_path / "out", *flags)
    before = (tmp_path / "out/predictions.jsonl").read_bytes()

    def difference(*flags):
        assert vlsft("eval", *flags, "--output_dir", tmp_path / "out") == 2
        assert (tmp_path / "out/predictions.jsonl").read_bytes() == before
        return capsys.readouterr().err.partition("differs in: ")[2].partition(".")[0]

    assert difference(*flags, "--max_new_tokens", 3) == "max new tokens"
    assert difference(*flags, "--max_pixels", 5000) == "pixel limits"
    assert difference(*flags, "--system", "Be brief.") == "data and prompts"
    assert difference(*flags[:-1], f"{rows}#4") == "data and prompts"
    os.utime(model / "model.safetensors")
    assert difference(*flags) == "model"


def test_each_dataset_is_reported_as_if_alone_and_the_total_is_weighted(tmp_path, tiny_model):
    files = [grounding_set(tmp_path, count, size=(84, 140), name=name)[0] for name, count in (("one", 1), ("three", 3))]
    flags = ("--model", tiny_model, "--max_new_tokens", 2, "--system", "Act.")
    both = evaluate(tmp_path / "both", *flags, "--dataset", *files)
    for file in files:
        alone, part = evaluate(tmp_path / file.stem, *flags, "--dataset", file), both["by_dataset"][file.stem]
        assert (part["samples"], part["eval_loss"]) == (alone["samples"], pytest.approx(alone["eval_loss"]))
    tokens = [line["labels"]["tokens"] for line in read_lines(tmp_path / "both/predictions.jsonl")]
    one, three = (both["by_dataset"][name]["eval_loss"] for name in ("one", "three"))
    assert both["eval_loss"] == pytest.approx((one * tokens[0] + three * sum(tokens[1:])) / sum(tokens))


def test_every_family_gives_the_loss_of_plain_transformers(tmp_path, family_model):
    import torch
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    grounding_set(tmp_path, 1, size=(224, 224))
    dataset = write_lines(
        tmp_path / "rows.jsonl", [{"query": "<image>Go", "response": "done", "images": ["taps0.png"]}]
    )
    summary = evaluate(tmp_path / "out", "--model", family_model, "--dataset", dataset, "--max_new_tokens", 2)
    processor = AutoProcessor.from_pretrained(family_model)
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Go"}]}
    answer = {"role": "assistant", "content": [{"type": "text", "text": "done"}]}
    texts = [
        processor.apply_chat_template([question], add_generation_prompt=True),
        processor.apply_chat_template([question, answer]).removesuffix("\n"),
    ]
    prompt, whole = (
        processor(text=text, images=Image.open(tmp_path / "taps0.png"), return_tensors="pt") for text in texts
    )
    labels = whole["input_ids"].clone()
    labels[:, : prompt["input_ids"].shape[1]] = -100
    with torch.no_grad():
        loss = AutoModelForImageTextToText.from_pretrained(family_model)(**whole, labels=labels).loss.item()
    assert summary["eval_loss"] == pytest.approx(loss, rel=1e-3)


def test_infer_writes_swifts_rows_in_order_on_one_rank_or_two(tmp_path, tiny_model, rows, flags, capsys):
    evaluate(tmp_path / "out", *flags)
    swift = ("--ckpt_dir", tiny_model, "--val_dataset", rows, "--infer_backend", "pt", "--temperature", 0, *flags[-2:])
    assert vlsft("infer", *swift, "--result_path", tmp_path / "one.jsonl", "--metric", "acc") == 0
    assert capsys.readouterr().out.endswith('{"acc": 0.0}\n')
    two = ("--result_path", tmp_path / "two.jsonl", "--write_batch_size", 2)
    assert run_ranks(vlsft, 2, "infer", *swift, *two) == [0, 0]
    lines = read_lines(tmp_path / "one.jsonl")
    assert lines == read_lines(tmp_path / "two.jsonl")
    assert replies_in(tmp_path / "one.jsonl") == replies_in(tmp_path / "out/predictions.jsonl")
    assert lines[0] == {
        "response": lines[0]["response"],
        "labels": "Action: wait()",
        "logprobs": None,
        "id": "r0",
        "messages": [{"role": "user", "content": "<image>"}, {"role": "assistant", "content": lines[0]["response"]}],
        "images": [str(rows.with_name("taps0.png"))],
    }
    assert vlsft("infer", *swift, "--result_path", tmp_path / "one.jsonl") == 2
    assert read_lines(tmp_path / "one.jsonl") == lines


def test_infer_takes_rows_without_answers_and_undeclared_points(tmp_path, tiny_model, rows):
    shot = str(rows.with_name("taps0.png"))
    records = [{"query": "<image>Go", "images": [shot], **answer} for answer in ({}, {"response": "click(9, 9)"})]
    flags = ("--model", tiny_model, "--max_new_tokens", 2, "--result_path", tmp_path / "out.jsonl")
    assert vlsft("infer", *flags, "--val_dataset", write_lines(tmp_path / "rows.jsonl", records)) == 0
    assert [line["labels"] for line in read_lines(tmp_path / "out.jsonl")] == [None, "click(9, 9)"]


def test_infer_copies_other_columns_where_swift_does(tmp_path, tiny_model):
    other = {"app": "Mail", "solution": {"box": [1, 2]}}
    asked = {"messages": [{"role": "user", "content": "Go"}]}
    records = [{"query": "Go", "response": "On", "labels": 3, **other}, {**asked, **other, "score": float("nan")}]
    flags = ("--model", tiny_model, "--max_new_tokens", 1, "--val_dataset", write_lines(tmp_path / "in.jsonl", records))
    assert vlsft("infer", *flags, "--result_path", tmp_path / "plain.jsonl") == 0
    assert vlsft("infer", *flags, "--result_path", tmp_path / "all.jsonl", "--remove_unused_columns", "false") == 0
    first, second = read_lines(tmp_path / "plain.jsonl")
    assert "app" not in first
    assert read_lines(tmp_path / "all.jsonl") == [first | other, second | other | {"score": None}]


def test_scoring_points_as_written_asks_for_their_frame(tmp_path, tiny_model, rows, capsys):
    record = {"query": "<image>Go", "response": "click(9, 9)", "images": [str(rows.with_name("taps0.png"))]}
    flags = ("--model", tiny_model, "--dataset", write_lines(tmp_path / "rows.jsonl", [record]))
    assert vlsft("eval", *flags, "--coordinates", "as_written", "--output_dir", tmp_path / "out") == 2
    assert "--reply_coordinates" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (("--goal", "go", "--max_new_tokens", 3), 1, "cut off at --max_new_tokens 3"),
        (("--goal", "go", "--history", '{"action": "fly"}'), 2, "--history"),
        (("--goal", "go", "--history", "went back", "--prompt", "grounding"), 2, "would not read the history"),
        (("--goal", "go", "--instruction", "Tap OK."), 2, "would not read the instruction"),
        (("--goal", "go", "--max_length", 20), 2, "over --max_length 20"),
        (("--goal", "go", "--temperature", 0.7), 2, "greedily"),
        (("--goal", "go", "--image", "absent.png"), 2, "absent.png"),
        ((), 2, "--image needs --goal"),
    ],
)
def test_infer_prints_no_action_where_there_is_none(tiny_model, rows, capsys, flags, status, words):
    assert vlsft("infer", "--model", tiny_model, "--image", rows.with_name("taps0.png"), *flags) == status
    out, error = capsys.readouterr()
    assert not out and words in error

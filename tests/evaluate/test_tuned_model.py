"""The whole chain: taps on full-size screenshots are learnt at a small pixel limit, and come back in source pixels."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest
from PIL import Image

import vlsft as api
from tests.support.evaluation import centre, evaluate, grounding_set, read_lines, vlsft, write_lines
from vlsft.errors import UserError
from vlsft.gui.geometry import Box, Point

STEPS = 120


def train(output, *flags):
    settings = ("--max_pixels", 20_000, "--lr_scheduler_type", "cosine", "--gradient_checkpointing", "false")
    assert vlsft("sft", "--output_dir", output, "--add_version", "false", *settings, *flags) == 0
    return [line for line in read_lines(output / "logging.jsonl") if "eval_loss" in line]


@pytest.fixture(scope="module")
def taps(tmp_path_factory):
    return grounding_set(tmp_path_factory.mktemp("taps"), 4, size=(1080, 2400))


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model, taps):
    output = tmp_path_factory.mktemp("run")
    evals = train(
        output,
        *("--model", tiny_model, "--dataset", taps[0], "--val_dataset", taps[0], "--system", "Act."),
        *("--tuner_type", "full", "--learning_rate", 5e-3, "--max_steps", STEPS),
        *("--per_device_train_batch_size", 4, "--gradient_accumulation_steps", 1),
        *("--save_steps", STEPS),
        *("--predict_with_generate", "true", "--eval_on_start", "true", "--max_new_tokens", 120),
    )
    return output / f"checkpoint-{STEPS}", evals


def test_eval_needs_no_flags_and_equals_the_last_eval_line(tmp_path, run, taps):
    checkpoint, evals = run
    summary = evaluate(tmp_path / "out", "--model", checkpoint, "--dataset", taps[0])
    assert (evals[0]["eval_step_acc"], evals[-1]["eval_step_acc"], summary["step_accuracy"]) == (0, 1, 1)
    for name in ("eval_loss", "eval_token_acc"):
        assert summary[name] == pytest.approx(evals[-1][name], abs=1e-6)
    for line, record in zip(read_lines(tmp_path / "out/predictions.jsonl"), taps[1], strict=True):
        assert line["actions"][0]["point"] == pytest.approx(centre(record), abs=7)  # half a resized pixel


def test_eval_of_a_full_checkpoint_loads_neither_deepspeed_nor_peft(tmp_path, run, taps):
    script = """
import sys
from vlsft.cli.main import main
assert main(sys.argv[1:]) == 0
assert not {"deepspeed", "peft"} & set(sys.modules)
"""
    words = ["eval", "--model", run[0], "--dataset", taps[0], "--output_dir", tmp_path / "out"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("strict: step accuracy 100.0%")


def test_infer_prints_and_draws_source_pixels(tmp_path, run, taps, capsys):
    record = taps[1][2]
    flags = ("--image", taps[0].with_name(record["img_filename"]), "--goal", record["instruction"])
    assert vlsft("infer", "--model", run[0], *flags, "--draw", tmp_path / "tap.png") == 0
    action = json.loads(capsys.readouterr().out)
    assert action == {"action": "click", "point": pytest.approx(centre(record), abs=7)}
    assert Image.open(tmp_path / "tap.png").getpixel(action["point"]) == (0xEE, 0x11, 0x99)
    assert vlsft("infer", "--model", run[0], *flags, "--draw", flags[1]) == 2


def test_the_api_loads_once_and_takes_files_and_pictures(run, taps):
    agent = api.Agent(run[0])
    for record, opened in zip(taps[1], (str, Image.open) * 2, strict=True):
        action = agent.act(opened(taps[0].with_name(record["img_filename"])), record["instruction"])
        assert action.kind is api.Kind.CLICK and Box(*record["bbox"]).holds(action.point)


def test_the_api_reads_keywords_as_the_command_reads_flags(tmp_path, tiny_model):
    (tmp_path / "system.txt").write_text("Be quick.")
    assert api.Agent(tiny_model, system=tmp_path / "system.txt", adapters=[])._convention.system == "Be quick."
    with pytest.raises(UserError, match="nearest is --max_pixels"):
        api.Agent(tiny_model, max_pixles=1)


def test_the_api_writes_history_in_the_models_frame(run, taps, monkeypatch):
    agent, rows = api.Agent(run[0], max_new_tokens=1), []
    encode = agent._encoder.encode_prompt
    monkeypatch.setattr(agent._encoder, "encode_prompt", lambda messages: rows.append(encode(messages)) or rows[-1])
    history = [api.Action(api.Kind.CLICK, Point(540, 1200)), "went back", api.PastStep([api.Action(api.Kind.WAIT)])]
    with pytest.raises(api.NoAction, match="cut off"):
        agent.act(taps[0].with_name("taps0.png"), "go on", history)
    prompt = agent._encoder.decode(rows[0].ids)
    assert "[42, 98]" in prompt and "Step 2: went back" in prompt and '"wait"' in prompt


def test_an_adapter_on_chat_rows_is_evaluated_and_asked_as_it_was_trained(tmp_path, run, taps, capsys):
    rows = [
        {
            "query": f"Do: {record['instruction']}<image>",
            "response": "Action: click(start_box='({},{})')".format(*centre(record)),
            "images": [str(taps[0].with_name(record["img_filename"]))],
        }
        for record in taps[1][:2]
    ]
    dataset = write_lines(tmp_path / "rows.jsonl", rows)
    evals = train(
        tmp_path / "run",
        *("--model", run[0], "--dataset", dataset, "--val_dataset", dataset, "--coordinates", "pixels"),
        *("--tuner_type", "lora", "--lora_dropout", 0, "--learning_rate", 1e-2, "--max_steps", 60, "--save_steps", 60),
        *("--modules_to_save", "lm_head", "--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 1),
    )
    adapter = tmp_path / "run/checkpoint-60"
    summary = evaluate(tmp_path / "out", "--adapters", adapter, "--dataset", dataset)
    assert (summary["correct"], summary["eval_loss"]) == (2, pytest.approx(evals[-1]["eval_loss"], abs=1e-6))
    capsys.readouterr()
    assert vlsft("infer", "--adapters", adapter, "--image", rows[1]["images"][0], "--goal", "open item 1") == 0
    assert json.loads(capsys.readouterr().out)["point"] == pytest.approx(centre(taps[1][1]), abs=7)


def test_right_end_tokens_lift_token_accuracy_to_a_half_and_no_answer_counts(tmp_path, tiny_model):
    learnt, swapped = (
        write_lines(
            tmp_path / f"{answers}.jsonl", [{"query": q, "response": a} for q, a in zip("12", answers, strict=True)]
        )
        for answers in ("ab", "ba")
    )
    evals = train(
        tmp_path / "run",
        *("--model", tiny_model, "--dataset", learnt, "--val_dataset", swapped, "--predict_with_generate", "true"),
        *("--tuner_type", "full", "--learning_rate", 3e-3, "--max_steps", 60, "--save_steps", 60),
        *("--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 1),
    )
    assert (evals[-1]["eval_token_acc"], evals[-1]["eval_text_acc"]) == (0.5, 0)
    for size in (1, 2):
        flags = ("--model", tmp_path / "run/checkpoint-60", "--dataset", swapped, "--max_batch_size", size)
        summary = evaluate(tmp_path / f"out{size}", *flags)
        assert (summary["eval_token_acc"], summary["text_accuracy"]) == (0.5, 0)


def test_the_best_of_several_checkpoints_is_the_first_with_the_highest_step_accuracy(tmp_path, tiny_model, taps):
    evals = train(
        tmp_path / "run",
        *("--model", tiny_model, "--dataset", taps[0], "--val_dataset", taps[0], "--system", "Act."),
        *("--tuner_type", "full", "--learning_rate", 5e-3, "--max_steps", 60, "--save_steps", 6),
        *("--per_device_train_batch_size", 4, "--gradient_accumulation_steps", 1, "--save_total_limit", 2),
        *("--predict_with_generate", "true", "--max_new_tokens", 120, "--metric_for_best_model", "step_acc"),
    )
    last = tmp_path / "run/checkpoint-60"
    scores = {int(line["global_step/max_steps"].split("/")[0]): line["eval_step_acc"] for line in evals}
    best = max(scores, key=scores.get)
    assert 6 < best < 60 and evals[-1]["eval_loss"] == min(line["eval_loss"] for line in evals), "too easy a case"
    summary, kept = read_lines(last.with_name("logging.jsonl"))[-1], last.with_name(f"checkpoint-{best}")
    assert (summary["best_model_checkpoint"], summary["best_metric"]) == (str(kept), scores[best])
    assert set(last.parent.glob("checkpoint-*")) == {kept, last}
    assert evaluate(tmp_path / "out", "--model", kept, "--dataset", taps[0])["step_accuracy"] == scores[best]


def test_eval_can_take_the_split_that_training_held_out(tmp_path, tiny_model):
    dataset, _ = grounding_set(tmp_path, 12, size=(84, 140))
    flags = ("--dataset", dataset, "--split_dataset_ratio", 0.3, "--max_new_tokens", 1)
    evals = train(tmp_path / "run", "--model", tiny_model, *flags, "--max_steps", 1, "--system", "Act.")
    summary = evaluate(tmp_path / "out", "--model", tmp_path / "run/checkpoint-1", *flags)
    assert 0 < summary["samples"] < 12 and summary["eval_loss"] == pytest.approx(evals[-1]["eval_loss"], rel=1e-5)


@pytest.fixture
def served(run, tmp_path, monkeypatch):
    for name in ("fastapi", "uvicorn"):
        pytest.importorskip(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", run[0], "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    log = tmp_path / "serve.log"
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + 180
            while "Uvicorn running" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_transformers_serve_gives_the_local_replies_and_is_caught_resizing(tmp_path, run, taps, served, capsys):
    flags = ("--model", run[0], "--dataset", taps[0])
    evaluate(tmp_path / "local", *flags)
    assert evaluate(tmp_path / "served", *flags, "--endpoint", served)["correct"] == 4
    local, remote = (read_lines(tmp_path / name / "predictions.jsonl") for name in ("local", "served"))
    assert [line["response"] for line in remote] == [line["response"] for line in local]
    assert "chat template" not in capsys.readouterr().err
    assert vlsft("eval", *flags, "--endpoint", served, "--max_pixels", 80_000, "--output_dir", tmp_path / "big") == 2
    assert "resized the screenshots again" in capsys.readouterr().err

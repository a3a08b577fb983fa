"""Real runs of a tiny model that are made to trip each guard."""

import json

import pytest

from tests.support.runlogs import logged_steps, read_lines
from vlsft.cli.main import main


def write_rows(path, answers):
    turns = ([{"role": "user", "content": "Next?"}, {"role": "assistant", "content": text}] for text in answers)
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in turns))
    return path


@pytest.fixture
def train(tiny_model, tmp_path):
    def run(answers, flags):
        usual = (
            "--add_version false --tuner_type full --torch_dtype float32 --use_cpu true --split_dataset_ratio 0 "
            "--per_device_train_batch_size 1 --gradient_accumulation_steps 1 --lr_scheduler_type constant "
            "--num_train_epochs 1 --save_only_model true --report_to none"
        )
        rows = write_rows(tmp_path / "rows.jsonl", answers)
        paths = ["--model", str(tiny_model), "--dataset", str(rows), "--output_dir", str(tmp_path / "run")]
        assert main(["sft", *paths, *usual.split(), *flags.split()]) == 0
        return read_lines(tmp_path / "run")

    return run


def assert_stopped(folder, step, flag):
    summary = read_lines(folder)[-1]
    assert flag in summary["stop_reason"]
    assert summary["global_step"] == logged_steps(folder)[-1] == step
    assert summary["last_model_checkpoint"] == str(folder / f"checkpoint-{step}")
    assert (folder / f"checkpoint-{step}/manifest.json").is_file()


def test_a_stretch_of_garbage_is_marked_and_trips_the_spike_guard(train, tmp_path):
    in_order = "--dataset_shuffle false --train_dataloader_shuffle false"
    flags = f"{in_order} --learning_rate 1e-2 --stop_spike_size 3 --stop_spike_steps 2"
    lines = train(["back"] * 30 + ["Zq#7 XW%j", "9~Kv^ TY!"] + ["back"] * 10, flags)
    assert_stopped(tmp_path / "run", 32, "--stop_spike_size")
    assert not any("spike" in line for line in lines[:30])
    assert "loss" in lines[30]["spike"]
    [worst] = lines[30]["worst_samples"]
    assert worst.endswith(("30", "31"))


def test_a_rate_too_small_to_learn_trips_the_plateau_guard(train, tmp_path):
    train(["back"] * 20, "--learning_rate 1e-9 --stop_plateau_change 0.003 --stop_plateau_steps 3")
    assert_stopped(tmp_path / "run", 6, "--stop_plateau_change")


def test_a_loss_above_the_curve_trips_its_guard(train, tmp_path):
    train(["back"] * 20, "--learning_rate 1e-9 --stop_expected_loss 2 -0.5 0.4")
    assert_stopped(tmp_path / "run", 5, "--stop_expected_loss")


def test_overfitting_stops_early_and_keeps_the_best_checkpoint(train, tmp_path):
    held_out = write_rows(tmp_path / "held_out.jsonl", ["Zq#7XW%j9~Kv^TY!" * 3])
    flags = f"--learning_rate 1e-2 --val_dataset {held_out} --eval_steps 2 --save_steps 2 --early_stop_interval 2"
    *lines, summary = train(["back"] * 40, flags)
    losses = [line["eval_loss"] for line in lines if "eval_loss" in line]
    assert_stopped(tmp_path / "run", 2 * len(losses), "--early_stop_interval")
    assert min(losses) == losses[-3] == summary["best_metric"]
    assert summary["best_model_checkpoint"].endswith(f"checkpoint-{2 * len(losses) - 4}")

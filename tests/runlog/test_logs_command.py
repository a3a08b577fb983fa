import json
import os
import random
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.support.runlogs import finish, open_log, record, save
from vlsft.cli.main import main
from vlsft.runlog.liveness import marked_alive
from vlsft.runlog.spikes import SpikeDetector
from vlsft.runlog.tail import follow


@pytest.fixture
def logs(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(["logs", *map(str, arguments)]) == status
        captured = capsys.readouterr()
        return captured.err if status else json.loads(captured.out) if "--json" in arguments else captured.out

    return run


@pytest.fixture
def real(shared):
    return shared / "data/logs/ms-swift-v3.logging.jsonl"


def write(folder, lines, age=0):
    folder.mkdir(exist_ok=True)
    path = folder / "logging.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    os.utime(path, (time.time() - age,) * 2)
    return path


def v4_line(step, loss=1.0, seconds=2):
    position = {"global_step/max_steps": f"{step}/9", "elapsed_time": f"{step * seconds}s", "remaining_time": "1s"}
    return {"loss": loss, "grad_norm": 1.0, "token_acc": 0.5, **position, "train_speed(s/it)": seconds}


def test_summary_of_a_real_ms_swift_run(logs, real):
    summary = logs("summary", real, "--json")
    assert (summary["status"], summary["steps"], summary["peak_memory_gib"]) == ("finished", 300, 74)
    assert (summary["final_loss"], summary["best_eval_loss"]) == (0.45639268, 0.44656631)
    assert [(spike["step"], spike["metric"]) for spike in summary["spikes"]] == [(20, "grad_norm"), (20, "loss")]
    last = sorted(json.loads(line)["loss"] for line in real.read_text().splitlines()[236:300])
    assert summary["rolling_medians"]["loss"]["64"] == pytest.approx((last[31] + last[32]) / 2)
    assert "step 20: grad_norm 102.5" in logs("summary", real)


def test_summary_and_tail_of_a_real_trainer_state(logs, shared):
    path = shared / "data/logs/trainer_state.json"
    summary = logs("summary", path, "--json")
    assert (summary["status"], summary["steps"], summary["final_loss"]) == ("finished", 13196, 0.9891)
    assert (summary["peak_memory_gib"], summary["spikes"]) == (6.96, [])
    assert logs("tail", "-f", "-n", 1, path).splitlines()[1].split()[:2] == ["13000", "98.5%"]


@pytest.mark.parametrize("spread", [0.05, 0.3, 1.0])
def test_noise_is_no_spike_but_a_jump_far_above_it_is(spread):
    draw = random.Random(0)
    for metric in ("loss", "grad_norm"):
        detector = SpikeDetector(metric)
        assert sum(detector.observe(draw.lognormvariate(0, spread)) for _ in range(3000)) <= 1
        assert detector.observe(10 * 10 ** (4 * spread))


def test_an_appended_resume_of_ms_swift_counts_each_step_once(logs, tmp_path):
    evaluation = {"eval_loss": 0.1, "global_step/max_steps": "3/9"}
    first = [v4_line(1), v4_line(2), v4_line(3, float("nan")), evaluation]
    assert logs("summary", write(tmp_path, first), "--json")["non_finite_steps"] == [3]
    write(tmp_path, [*first, {"model_parameter_info": "M"}, v4_line(2, 3.0), v4_line(3, 4.0)])
    summary = logs("summary", tmp_path, "--json")
    assert (summary["status"], summary["steps"], summary["best_eval_loss"]) == ("running", 3, None)
    assert (summary["rolling_medians"]["loss"], summary["non_finite_steps"]) == ({"3": 3}, [])
    assert summary["throughput"]["steps_per_second"] == 0.5


@pytest.mark.parametrize(
    ("seconds", "age", "status"),
    [(2, 300, "running"), (2, 700, "stalled"), (900, 7000, "running"), (900, 9500, "stalled")],
)
def test_silence_is_judged_by_the_runs_own_pace(logs, tmp_path, seconds, age, status):
    write(tmp_path, [v4_line(step, seconds=seconds) for step in (1, 2, 3)], age)
    assert logs("summary", tmp_path, "--json")["status"] == status


def test_a_long_logging_interval_is_no_stall_after_the_first_line(logs, tmp_path):
    write(tmp_path, [v4_line(1, seconds=40)], age=3000)
    (tmp_path / "args.json").write_text('{"logging_steps": 100}')
    assert logs("summary", tmp_path, "--json")["status"] == "running"


def test_a_killed_writer_is_seen_at_once(logs, tmp_path):
    script = """
import pathlib, sys
from tests.support.runlogs import open_log, record
with open_log(pathlib.Path(sys.argv[1])) as log:
    log.step(record(1))
    print(flush=True)
    input()
"""
    root = {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], env=os.environ | root, **pipes) as writer:
        writer.stdout.readline()
        assert logs("summary", tmp_path, "--json")["status"] == "running"
        writer.send_signal(signal.SIGKILL)
    assert "stalled: its process is gone" in logs("summary", tmp_path)


def test_a_stopped_run_is_not_called_finished(logs, tmp_path):
    with open_log(tmp_path) as log:
        log.step(record(1))
        finish(log, stop_reason="SIGTERM")
    assert "stopped: SIGTERM" in logs("summary", tmp_path)


def test_an_output_folder_means_its_newest_run(logs, tmp_path):
    for version in (9, 10):
        write(tmp_path / f"v{version}-20270101-000000", [v4_line(1, float(version))])
    assert logs("summary", tmp_path, "--json")["final_loss"] == 10


def test_a_long_summary_record_keeps_the_keys_after_its_history(logs, tmp_path):
    history = [{"loss": 1.0, "step": step} for step in range(60_000)]
    ending = {"model_parameter_info": "M", "global_step": 7, "log_history": history, "memory": 1, "stop_reason": "why"}
    summary = logs("summary", write(tmp_path, [v4_line(1), ending]), "--json")
    assert (summary["steps"], summary["status_reason"]) == (7, "why")


def test_a_resaved_or_damaged_log_keeps_its_good_lines(tmp_path, capsys):
    one, two, three = (json.dumps(v4_line(step, float(step))) for step in (1, 2, 3))
    path = tmp_path / "run.txt"
    path.write_text(f"\ufeff{one}\r\n\r\n{two[:30]}\r\n{three}\r\n{three[:30]}")
    assert main(["logs", "summary", str(path), "--json"]) == 0
    captured = capsys.readouterr()
    assert json.loads(captured.out)["rolling_medians"]["loss"] == {"2": 2}
    assert "1 unreadable line(s). The first is line 3" in captured.err


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"messages": []}\n', "line 1: it has no step"),
        ("a.jsonl", "step,loss\n1,2\n", "not a training log"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"step": 4, "loss": "low"}\n', "step 4: \"loss\" is 'low', not a number"),
        ("a.jsonl", '{"step": 1, "loss": 1}\r{"step": 2, "loss": 1}\r', "one JSON object a line"),
        ("args.json", '{"model": "m"}', 'no "log_history"'),
        ("state.json", '{"log_history": [{"loss": 1}]}', "log_history[0]: it has no step"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_log_is_refused_with_the_cause(logs, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    message = logs("summary", tmp_path / name, status=2)
    assert cause in message
    assert name in message


def test_numbers_respelled_by_an_export_are_read(logs, tmp_path):
    write(tmp_path, [{"step": 2.0, "loss": "0.5"}, {"step": "2", "eval_loss": "0.25"}])
    summary = logs("summary", tmp_path, "--json")
    assert (summary["steps"], summary["final_loss"], summary["best_eval_loss"]) == (2, 0.5, 0.25)


def test_bad_arguments_are_refused(logs, tmp_path):
    assert "does not exist" in logs("tail", tmp_path / "absent", status=2)
    assert "has no logging.jsonl" in logs("summary", tmp_path, status=2)
    assert ".png or .svg" in logs("plot", tmp_path, "--output", "logging.jsonl", status=2)


def test_plots_of_several_runs_are_png_or_svg(logs, tmp_path):
    runs = [write(tmp_path / "_a$^$", [v4_line(step, 1 / step) for step in range(1, 5000)]), write(tmp_path / "b", [])]
    logs("plot", *runs, "--output", tmp_path / "new/both.svg")
    assert ElementTree.parse(tmp_path / "new/both.svg").getroot().tag.endswith("svg")
    svg = (tmp_path / "new/both.svg").read_text()
    assert all(title in svg for title in ("_a", "Loss", "Token accuracy", "Gradient norm", "Learning rate", "memory"))
    logs("plot", runs[1], "--output", tmp_path / "empty.png")
    with Image.open(tmp_path / "empty.png") as image:
        assert image.format == "PNG"


def test_compare_shows_the_options_that_differ_and_where(logs, tmp_path):
    for name, rate in (("a", 1e-5), ("b", 2e-5)):
        write(tmp_path / name, [v4_line(1, rate * 1e5)])
        settings = {"learning_rate": rate, "seed": 1, "output_dir": name, "system": "Same. " * 50 + f"Tap {name}."}
        (tmp_path / name / "args.json").write_text(json.dumps(settings))
    table = [" ".join(row.split()) for row in logs("compare", tmp_path / "a", tmp_path / "b").splitlines()]
    assert "final loss 1 2" in table
    rates, prompts = (row for row in table if row.startswith("--"))
    assert rates == "--learning_rate 1e-05 2e-05"
    assert "Tap a." in prompts
    assert "Tap b." in prompts


def steps_shown(rows):
    return [int(row[1:7]) for row in rows if "│" in row and row[1:7].strip().isdigit()]


def test_following_waits_for_the_file_for_whole_lines_and_through_a_resume(tmp_path):
    folder = tmp_path / "out/v0-now"

    def run():
        yield
        folder.mkdir(parents=True)
        yield
        with open_log(folder) as log:
            for step in (1, 2, 3, 4):
                log.step(record(step))
                if step == 2:
                    checkpoint = save(log)
                yield
        text = json.dumps(v4_line(5)) + "\n"
        with (folder / "logging.jsonl").open("a", buffering=1) as file:
            for part in (text[:40], text[40:], text[:40]):
                file.write(part)
                file.flush()
                yield
        with open_log(folder, 100, checkpoint) as log:
            for step in range(3, 9):  # the file is longer than before by the time it is next looked at
                log.step(record(step, 0.5))
            yield
            finish(log, stop_reason="SIGTERM")
        yield

    rows = list(follow(tmp_path / "out", 1, wait=run().__next__))
    assert steps_shown(rows) == [1, 2, 3, 4, 5, 3, 4, 5, 6, 7, 8]
    assert "Resumed after step 2." in rows
    assert " 8K │" in rows[-2]
    assert rows[-1] == "Stopped at step 8: SIGTERM"


def test_a_requeued_job_that_is_loading_is_running_and_is_followed(logs, tmp_path):
    with open_log(tmp_path) as log:
        log.step(record(1))
        checkpoint = save(log)
        finish(log, stop_reason="SIGTERM")
    os.utime(tmp_path / "logging.jsonl", (time.time() - 900,) * 2)

    def requeued():
        with marked_alive(tmp_path):
            yield from range(3)
            with open_log(tmp_path, 100, checkpoint) as log:
                log.step(record(2))
                yield
                finish(log, stop_reason="SIGUSR1")
            assert (tmp_path / ".logging.writer").exists()
        yield

    job = requeued()
    next(job)
    assert "running: it is starting again" in logs("summary", tmp_path)
    rows = list(follow(tmp_path, None, wait=job.__next__))
    assert (steps_shown(rows), rows[-1]) == ([1, 2], "Stopped at step 2: SIGUSR1")
    assert "stopped: SIGUSR1" in logs("summary", tmp_path)


def test_following_a_finished_run_ends_at_once(logs, real):
    assert steps_shown(logs("tail", "-f", "-n", 4, real).splitlines()) == [300, 300, 300]
    assert len(steps_shown(logs("tail", "-n", "all", real).splitlines())) == 302


def test_reading_logs_loads_nothing_heavy(tmp_path):
    script = """
import sys
from vlsft.cli.main import main
for command in ("tail", "summary", "compare"):
    assert main(["logs", command, sys.argv[1]]) == 0
assert not {"torch", "transformers", "matplotlib", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, write(tmp_path, [v4_line(1)])], check=True)

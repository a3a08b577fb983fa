import json
import math
import random
import resource

import pytest
from PIL import Image

from tests.support.runlogs import finish, logged_steps, open_log, read_lines, real_lines, record, save
from vlsft.errors import RunError
from vlsft.runlog.lines import format_time, parse_time
from vlsft.runlog.record import SampleLoss

OUR_KEYS = ["tokens", "label_tokens", "computed_tokens", "tokens_per_second_per_gpu", "mfu", "data_wait_s"]
CLOCK_KEYS = ("train_speed(iter/s)", "elapsed_time", "remaining_time")


def without_clock(line):
    return {key: value for key, value in line.items() if key not in CLOCK_KEYS}


def test_replaying_a_real_run_gives_its_lines(shared, tmp_path):
    *real, real_summary = real_lines(shared)
    *steps, evaluation, _ = real_summary["log_history"]
    now = [0.0]
    with open_log(tmp_path, 300, clock=lambda: now[0]) as log:
        for entry, line in zip(steps, real, strict=False):
            now[0] = parse_time(line["elapsed_time"]) + 0.5
            measured = {key: entry[key] for key in ("step", "epoch", "loss", "grad_norm", "learning_rate")}
            counts = {"correct_tokens": round(entry["token_acc"] * 10**15), "label_tokens": 10**15}
            log.step(record(**measured, **counts, memory_gib=entry["memory(GiB)"]))
        scores = {key: value for key, value in evaluation.items() if key.startswith("eval_")}
        log.evaluation(scores | {"eval_runtime": 113.88681234, "eval_steps_per_second": 0.114149}, 300, 1.0)
        finish(log, completed=True, best_metric=evaluation["eval_loss"], last_checkpoint="checkpoint-300")
    *ours, summary = read_lines(tmp_path)

    assert len(ours) == len(real)
    for step, (line, expected) in enumerate(zip(ours[:300], real, strict=False), 1):
        assert list(line) == [*expected, *OUR_KEYS, *(["spike", "worst_samples"] if step == 20 else [])]
        assert without_clock(expected).items() <= line.items()
        assert line["elapsed_time"] == expected["elapsed_time"]
        assert abs(parse_time(line["remaining_time"]) - parse_time(expected["remaining_time"])) <= 150 / step + 1
    first_real = (shared / "data/logs/ms-swift-v3.logging.jsonl").read_text().partition('"train_speed')[0]
    assert (tmp_path / "logging.jsonl").read_text().startswith(first_real)
    assert without_clock(ours[300]) == without_clock(real[300])
    assert [list(line) for line in [*ours[300:], summary]] == [list(line) for line in [*real[300:], real_summary]]
    assert ours[301]["train_loss"] == pytest.approx(real[301]["train_loss"], abs=1e-6)
    assert [list(entry) for entry in summary["log_history"]] == [list(entry) for entry in real_summary["log_history"]]
    assert [entry["loss"] for entry in summary["log_history"][:300]] == [entry["loss"] for entry in steps]
    assert summary["best_metric"] == real_summary["best_metric"]
    assert summary["last_model_checkpoint"].startswith("/")
    with Image.open(tmp_path / "images/training.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (59.9, "59s"), (96, "1m 36s"), (3600, "1h 0m 0s"), (86523, "1d 0h 2m 3s")]
)
def test_times_are_truncated_and_unpadded(seconds, text):
    assert (format_time(seconds), parse_time(text)) == (text, int(seconds))


def test_speed_is_per_device_and_mfu_needs_a_peak(tmp_path):
    with open_log(tmp_path, ranks=4, peak_flops=2e9) as log:
        log.step(record(1))
        [line] = read_lines(tmp_path)  # already on disk
    assert (line["tokens_per_second_per_gpu"], line["mfu"]) == (500, 0.25)
    with open_log(tmp_path) as log:
        log.step(record(1))
    assert read_lines(tmp_path)[-1]["mfu"] is None


@pytest.mark.parametrize("interval", [4, 0.4])
def test_a_line_covers_the_steps_since_the_last(tmp_path, interval):
    with open_log(tmp_path, 10, settings={"logging_steps": interval}) as log:
        for step in range(1, 11):
            extras = {"z_loss": step / 10, "memory/max_active (GiB)": float(step)}
            counts = {"correct_tokens": step, "label_tokens": step * step}
            log.step(record(step, 10.0 - step, grad_norm=float(step), extras=extras, **counts))
    assert logged_steps(tmp_path) == [1, 4, 8, 10]
    expected = {"loss": 7, "grad_norm": 4, "token_acc": round(9 / 29, 8), "tokens": 3000, "z_loss": 0.3}
    assert (expected | {"memory/max_active (GiB)": 4}).items() <= read_lines(tmp_path)[1].items()


def test_a_skipped_update_is_null_never_zero_and_names_its_samples(tmp_path, capsys):
    samples = [SampleLoss("fine", "d", 1.0, 1), SampleLoss("坏\x1b[2J", "d", math.nan, 1)]
    with open_log(tmp_path, 5, settings={"logging_steps": 5}) as log:
        for step in range(1, 6):
            bad = record(3, math.nan, grad_norm=math.inf, applied=False, samples=samples)
            log.step(bad if step == 3 else record(step, 2.0))
        log.evaluation({"eval_loss": math.inf}, 5, 1.0)
        finish(log, completed=True, best_metric=math.nan)
    *steps, evaluation, totals, summary = read_lines(tmp_path)
    assert logged_steps(tmp_path) == [1, 2, 3, 5]
    assert [line["loss"] for line in steps] == [2, 2, None, 2]
    assert steps[2]["grad_norm"] is evaluation["eval_loss"] is summary["best_metric"] is None
    assert steps[2]["skipped_samples"] == ["坏\x1b[2J", "fine"]
    assert totals["train_loss"] == 2
    shown = capsys.readouterr().err
    assert r"坏\x1b[2J" in shown
    assert not set(shown) & {"\x1b", "\r"}


def test_a_spike_between_lines_gets_its_own_with_the_worst_samples(tmp_path):
    samples = [SampleLoss(f"s{index}", "d", 100.0, 20 - index) for index in range(10)]
    with open_log(tmp_path, 20, settings={"logging_steps": 10}) as log:
        for step in range(1, 21):
            log.step(record(step, 9.0, samples=samples) if step == 15 else record(step))
    lines = read_lines(tmp_path)
    assert logged_steps(tmp_path) == [1, 10, 14, 15, 20]
    assert [line.get("spike") for line in lines] == [None, None, None, ["loss"], None]
    assert (lines[3]["loss"], lines[3]["worst_samples"]) == (9, ["s9", "s8", "s7", "s6", "s5"])


def test_each_of_several_datasets_has_its_loss_and_labelled_tokens(tmp_path):
    samples = [SampleLoss("a", "web", 6.0, 2), SampleLoss("b", "phone", 1.0, 4), SampleLoss("c", "web", 2.0, 6)]
    with open_log(tmp_path, settings={"dataset": ["web.jsonl", "phone.jsonl"]}) as log:
        log.step(record(1, samples=samples))
    expected = {"loss_web": 1, "label_tokens_web": 8, "loss_phone": 0.25, "label_tokens_phone": 4}
    assert expected.items() <= read_lines(tmp_path)[0].items()


def test_an_error_ends_the_log_with_its_cause_and_no_train_line(tmp_path):
    with pytest.raises(RunError), open_log(tmp_path) as log:
        log.step(record(1))
        raise RunError("an image vanished")
    _, summary = read_lines(tmp_path)
    assert (summary["global_step"], summary["stop_reason"]) == (1, "an image vanished")


def test_a_write_that_fails_part_way_leaves_whole_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("vlsft.runlog.writer.say", lambda text: None)  # the limit would hit pytest's capture file too
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(RunError, match=r"Cannot write .*logging.jsonl"), open_log(tmp_path) as log:
            for step in range(1, 9):
                log.step(record(step))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert logged_steps(tmp_path) == [1, 2]


def test_stored_state_does_not_grow_with_the_run(tmp_path):
    with open_log(tmp_path, 5000, settings={"logging_steps": 1000}) as log:
        for step in range(1, 5000):
            log.step(record(step, 1 + 1 / step))
        assert len(json.dumps(log.state())) < 3000


def train(log, first, last):
    """Gives the checkpoint after each step."""
    checkpoints = {}
    for step in range(first, last + 1):
        log.step(record(step, 9.0 if step == 15 else 1 + 1 / step, grad_norm=1 + step / 100))
        if step % 7 == 0:
            log.evaluation({"eval_loss": 1 / step}, step, step / 100)
        checkpoints[step] = save(log)
    return checkpoints


@pytest.mark.parametrize("interval", [1, 4])
def test_a_log_cut_at_any_byte_resumes_to_the_unbroken_one(tmp_path, interval):
    settings = {"logging_steps": interval}
    path = tmp_path / "logging.jsonl"
    with open_log(tmp_path, 20, settings=settings) as log:
        checkpoints = train(log, 1, 20)
        finish(log, stop_reason="SIGTERM")
    whole, (*unbroken, unbroken_summary) = path.read_bytes(), read_lines(tmp_path)
    draw = random.Random(0)
    for step in range(1, 20):
        for size in (len(whole), draw.randrange(len(whole))):
            path.write_bytes(whole[:size])
            inode = path.stat().st_ino
            with open_log(tmp_path, 20, checkpoints[step], settings) as log:
                train(log, step + 1, 20)
                finish(log)
            *lines, summary = read_lines(tmp_path)
            assert path.stat().st_ino == inode
            for line, expected in zip(map(without_clock, lines), map(without_clock, unbroken), strict=True):
                # A line that the disk lost is rebuilt from the history, with ms-swift's keys only.
                assert line == expected if size == len(whole) else line.items() <= expected.items()
            assert [*map(without_clock, summary["log_history"])] == [
                *map(without_clock, unbroken_summary["log_history"])
            ]


def test_a_resume_keeps_the_replaced_steps_aside_and_carries_the_clock(tmp_path):
    now = [0.0]
    with open_log(tmp_path, 10, clock=lambda: now[0]) as log:
        now[0] = 300
        checkpoint = train(log, 1, 5)[3]
    with open_log(tmp_path, 10, checkpoint, clock=lambda: now[0]) as log:
        now[0] += 10
        train(log, 4, 4)
    assert logged_steps(tmp_path, "logging.replaced.jsonl") == [4, 5]
    assert {"elapsed_time": "5m 10s", "remaining_time": "1m 0s"}.items() <= read_lines(tmp_path)[-1].items()


def test_a_resume_in_a_new_folder_brings_the_earlier_lines(tmp_path):
    old, new = tmp_path / "v0", tmp_path / "v1"
    old.mkdir()
    new.mkdir()
    with open_log(old) as log:
        checkpoint = train(log, 1, 5)[3]
    with open_log(new, 100, checkpoint, {"resume_from_checkpoint": str(old / "checkpoint-3")}) as log:
        train(log, 4, 6)
    assert read_lines(new)[:3] == read_lines(old)[:3]
    assert (logged_steps(old), logged_steps(new)) == ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6])


def test_the_table_marks_bests_and_the_rates_direction(tmp_path, capsys):
    with open_log(tmp_path, 4, peak_flops=8e9) as log:
        for step, (loss, rate) in enumerate([(2.0, 1e-5), (1.0, 2e-5), (1.5, 2e-5), (0.5, 1e-9)], 1):
            log.step(record(step, loss, learning_rate=rate))
    header, *rows = capsys.readouterr().err.splitlines()
    assert [row[0] for row in rows] == ["*", "*", " ", "*"]
    assert [row.split("│")[2].split()[0] for row in rows[1:]] == ["↑", "=", "↓"]
    assert " ".join(rows[1].split()).startswith("* 2 50.0% │ 1.0000 2.72 50.0% 2 │ ↑ 2.00e-05 │ 2K 25.0% 2K │")
    assert {row.rindex("│") for row in rows} == {header.rindex("│")}

import sys

import pytest

from tests.support.runlogs import finish, logged_steps, open_log, record, save
from vlsft.runlog import trackers


def test_tensorboard_reads_each_step_once_after_a_resume(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    settings = {"report_to": ["tensorboard"]}
    with open_log(tmp_path, settings=settings) as log:
        log.step(record(1, 4.0))
        checkpoint = save(log)
        log.step(record(2, 9.0))
        log.step(record(3, 9.0))
    with open_log(tmp_path, 100, checkpoint, settings) as log:
        log.step(record(2, 2.0))
        log.evaluation({"eval_loss": 0.5}, 2, 1.0)
    read = events.EventAccumulator(str(tmp_path / "runs")).Reload()
    assert [(event.step, event.value) for event in read.Scalars("train/loss")] == [(1, 4), (2, 2)]
    assert [(event.step, event.value) for event in read.Scalars("eval/loss")] == [(2, 0.5)]


def test_wandb_gets_the_numbers_offline(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    with open_log(tmp_path, settings={"report_to": ["wandb"], "run_name": "trial-7"}) as log:
        log.step(record(1, 0.8125))
        finish(log)
    wandb.teardown()
    assert "Not reporting" not in capsys.readouterr().err
    [stored] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(text in stored.read_bytes() for text in (b"train/loss", b"0.8125", b"trial-7", b"learning_rate"))


def test_a_missing_tracker_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with open_log(tmp_path, settings={"report_to": ["wandb"]}) as log:
        log.step(record(1))
    assert capsys.readouterr().err.count("pip install 'vlsft[wandb]'") == 1
    assert logged_steps(tmp_path) == [1]


@pytest.mark.parametrize("failing", ["__init__", "log", "close"])
def test_a_failing_tracker_is_reported_once_and_training_goes_on(tmp_path, monkeypatch, capsys, failing):
    def fail(*arguments, **keywords):
        raise ConnectionError("server gone")

    methods = dict.fromkeys(("__init__", "log", "close"), lambda *arguments, **keywords: None)
    monkeypatch.setitem(trackers.KINDS, "wandb", type("Broken", (), methods | {failing: fail}))
    with open_log(tmp_path, settings={"report_to": ["wandb"]}) as log:
        for step in (1, 2, 3):
            log.step(record(step))
    assert capsys.readouterr().err.count("server gone") == 1
    assert logged_steps(tmp_path) == [1, 2, 3]

"""Step records and run logs made without a model."""

import json
from dataclasses import replace

from vlsft.options.sft import SftOptions
from vlsft.runlog.record import SampleLoss, StepRecord
from vlsft.runlog.writer import RunLog


def options(**changes):
    return SftOptions(**{"model": "m", "dataset": ["d.jsonl"], "report_to": [], **changes})


def record(step, loss=1.0, **changes):
    samples = [SampleLoss(f"s{step}a", "d", loss * 4, 4), SampleLoss(f"s{step}b", "d", loss * 6, 6)]
    usual = StepRecord(
        step=step,
        epoch=step / 100,
        loss=loss,
        grad_norm=2.0,
        learning_rate=1e-4,
        applied=True,
        samples=samples,
        correct_tokens=5,
        label_tokens=10,
        tokens=1000,
        computed_tokens=600,
        flops=1e9,
        seconds=0.5,
        data_wait_s=0.01,
        memory_gib=1.5,
    )
    return replace(usual, **changes)


def open_log(folder, max_steps=100, checkpoint=None, settings=None, **changes):
    resumed, history = json.loads(checkpoint) if checkpoint else (None, ())
    arguments = {"max_steps": max_steps, "ranks": 1, "peak_flops": None, "resumed": resumed, "history": history}
    return RunLog(folder, options(**settings or {}), **arguments | changes)


def save(log):
    """What a checkpoint keeps of the log."""
    return json.dumps([log.state(), log.history], allow_nan=False)


def finish(log, **changes):
    usual = {"last_checkpoint": None, "best_checkpoint": None, "best_metric": None, "stop_reason": None}
    log.finish(**{"model_parameter_info": "M", "completed": False, **usual, **changes})


def read_lines(folder, name="logging.jsonl"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(raw, parse_constant=refuse) for raw in (folder / name).read_bytes().splitlines()]


def logged_steps(folder, name="logging.jsonl"):
    return [int(line["global_step/max_steps"].split("/")[0]) for line in read_lines(folder, name) if "loss" in line]


def real_lines(shared):
    return read_lines(shared / "data/logs", "ms-swift-v3.logging.jsonl")

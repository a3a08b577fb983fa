"""TensorBoard and Weights & Biases. They get copies of the log's numbers, and cannot stop a run."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from vlsft.console import say
from vlsft.options.sft import SftOptions
from vlsft.runlog.lines import Line, number

WAIT_S = 60  # by default wandb waits for ever, for a key at the start and for the network at the end


class Tracker(Protocol):
    def log(self, scalars: dict[str, float], step: int) -> None: ...
    def close(self, failed: bool) -> None: ...


class TensorBoard:
    def __init__(self, folder: Path, options: SftOptions, run_id: str, first_step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._event = Event
        self._writer = EventFileWriter(str(options.logging_dir or folder / "runs"), flush_secs=10)
        if first_step > 1:
            # TensorBoard then hides what the interrupted run logged from this step on.
            self._writer.add_event(Event(wall_time=time.time(), step=first_step, session_log={"status": "START"}))

    def log(self, scalars: dict[str, float], step: int) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._writer.add_event(self._event(wall_time=time.time(), step=step, summary={"value": values}))

    def close(self, failed: bool) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, folder: Path, options: SftOptions, run_id: str, first_step: int) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "vlsft"),
            name=options.run_name or folder.name,
            id=os.environ.get("WANDB_RUN_ID", run_id),
            resume="allow",
            dir=os.environ.get("WANDB_DIR", folder),
            config={key: value for key, value in options.model_dump(mode="json").items() if not key.endswith("_token")},
            settings=wandb.Settings(
                console="off", quiet=True, login_timeout=WAIT_S, init_timeout=WAIT_S, finish_timeout=WAIT_S
            ),
        )
        # wandb's own step only rises, so it would drop the steps that a resumed run repeats.
        self._run.define_metric("*", step_metric="train/global_step")

    def log(self, scalars: dict[str, float], step: int) -> None:
        self._run.log({**scalars, "train/global_step": step})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


KINDS: dict[str, type[TensorBoard | WeightsAndBiases]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}


class Trackers:
    def __init__(self, folder: Path, options: SftOptions, run_id: str, first_step: int) -> None:
        self._working: dict[str, Tracker] = {}
        for name in dict.fromkeys(options.report_to):
            with self._dropped_on_failure(name):
                self._working[name] = KINDS[name](folder, options, run_id, first_step)

    def log(self, values: Line, step: int) -> None:
        if not self._working:
            return
        scalars = {_tag(key): value for key, value in values.items() if key != "step" and number(value) is not None}
        for name, tracker in list(self._working.items()):
            with self._dropped_on_failure(name):
                tracker.log(scalars, step)

    def close(self, failed: bool) -> None:
        while self._working:
            name, tracker = self._working.popitem()
            with self._dropped_on_failure(name):
                tracker.close(failed)

    @contextmanager
    def _dropped_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            missing = isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] == name
            cause = f"it is not installed (pip install 'vlsft[{name}]')" if missing else f"{error!r}"
            say(f"Not reporting to {name}: {cause}. logging.jsonl has every number.")
            if tracker := self._working.pop(name, None):
                with suppress(Exception):
                    tracker.close(failed=True)


def _tag(key: str) -> str:
    """The names that transformers and ms-swift use, so that old and new runs share a chart."""
    return f"eval/{key.removeprefix('eval_')}" if key.startswith("eval_") else f"train/{key}"

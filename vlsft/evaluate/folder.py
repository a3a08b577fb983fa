"""An evaluation's output folder: replies are written as they come, and only the same evaluation may continue there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlsft.console import say
from vlsft.data.cache import write_whole
from vlsft.encoding.files import read_json
from vlsft.encoding.problems import SKIPPED_FILE
from vlsft.errors import RunError, UserError
from vlsft.evaluate.outcome import Labels, Response

RUN = "eval_run.json"
PREDICTIONS = "predictions.jsonl"
SUMMARY = "summary.json"
REPORT = "report.html"
_OTHER_RANKS = "predictions.rank*.jsonl"
_DEFAULT_ROOT = Path("output", "eval")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror}") from None


@dataclass(frozen=True)
class Folder:
    path: Path

    def write(self, name: str, content: bytes) -> None:
        with writing_to(self.path / name):
            write_whole(self.path / name, content)

    def append(self, line: bytes, rank: int = 0) -> None:
        """Each rank has a file, since appending to one is not safe on a network file system."""
        path = self.path / (_OTHER_RANKS.replace("*", str(rank)) if rank else PREDICTIONS)
        with writing_to(path):
            self.path.mkdir(parents=True, exist_ok=True)  # on a machine that does not share the first one's disk
            with path.open("ab") as file:
                file.write(line)

    def replies_so_far(self) -> dict[str, Response]:
        responses = {}
        for path in (*self.path.glob(PREDICTIONS), *self.path.glob(_OTHER_RANKS)):
            content = path.read_bytes()
            if content and not content.endswith(b"\n"):
                with writing_to(path), path.open("ab") as file:
                    file.write(b"\n")
            for line in content.splitlines():
                with suppress(ValueError, KeyError, TypeError):  # a line that a kill tore is asked for again
                    record = json.loads(line)
                    if isinstance(record["response"], str):
                        labels = Labels(**record["labels"]) if "labels" in record else None
                        responses[record["id"]] = Response(record["response"], record["cut_off"], labels)
        return responses

    def finish(self, predictions: bytes, report: str, summary: dict[str, Any]) -> None:
        """The summary comes last, and so marks a finished evaluation."""
        self.write(PREDICTIONS, predictions)
        for path in self.path.glob(_OTHER_RANKS):
            path.unlink()
        self.write(REPORT, report.encode(errors="backslashreplace"))
        self.write(SUMMARY, _as_json(summary))


def _as_json(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


@contextmanager
def open_folder(output_dir: str | None, settings: dict[str, Any]) -> Iterator[Folder]:
    try:
        path = Path(output_dir).expanduser() if output_dir else _new_folder()
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / ".eval.lock")
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another evaluation is writing to {output_dir}. Choose another --output_dir.") from None
    except OSError as error:
        raise UserError(f"--output_dir {output_dir or _DEFAULT_ROOT} cannot be used: {error.strerror}") from None
    try:
        yield _claim(path, settings)
    finally:
        lock.release()


def _claim(path: Path, settings: dict[str, Any]) -> Folder:
    earlier, folder = read_json(path / RUN), Folder(path)
    if earlier == settings:
        return folder
    names = (PREDICTIONS, _OTHER_RANKS, SUMMARY, REPORT, SKIPPED_FILE)
    found = next((file for name in names for file in path.glob(name)), None)
    if found and not earlier:
        raise UserError(f"{found} exists, and would be overwritten. Choose another --output_dir.")
    if found:
        changed = [name.replace("_", " ") for name in settings if earlier.get(name) != settings[name]]
        raise UserError(
            f"{path} holds another evaluation, which differs in: {', '.join(changed)}. It is left as it is. "
            "Choose another --output_dir."
        )
    folder.write(RUN, _as_json(settings))
    return folder


def _new_folder() -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    _DEFAULT_ROOT.mkdir(parents=True, exist_ok=True)
    for attempt in count():
        path = _DEFAULT_ROOT / (f"{stamp}-{attempt}" if attempt else stamp)
        with suppress(FileExistsError):
            path.mkdir()
            break
    say(f"Results go to {path}. If this run is interrupted, add --output_dir {path} to continue it.")
    return path

"""The folder that a run writes to, and the checkpoint that it resumes. No run touches another's files."""

import errno
import fcntl
import os
import platform
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from vlsft.console import say
from vlsft.errors import RunError, UserError
from vlsft.model.ranks import Ranks
from vlsft.options.sft import SftOptions
from vlsft.runlog.lines import LOG_NAME
from vlsft.train import folders
from vlsft.train.checkpoint.manifest import DamagedCheckpointError, damaged, file_faults, read_manifest
from vlsft.train.checkpoint.store import ARGS_FILE
from vlsft.train.together import on_each, on_first

LOCK_FILE = ".lock"
_VERSION_PATTERN = r"v(\d+)(-.*)?"
_VISIBLE_WITHIN_S = 10  # a network file system shows a new file to other machines after a delay


@dataclass(frozen=True)
class RunFolder:
    path: Path
    resume_from: Path | None


@contextmanager
def open_run_folder(options: SftOptions, ranks: Ranks) -> Iterator[RunFolder]:
    """Collective. The folder stays locked until the block ends, and `resume_from` has passed its hashes."""
    if options.ignore_data_skip and not options.resume_only_model:
        raise UserError("--ignore_data_skip true needs --resume_only_model true: an exact resume keeps its place")
    root = Path(options.output_dir).expanduser().resolve()
    with ExitStack() as held:
        locks = _Locks(held)
        resume_from = _choose_checkpoint(root, options, ranks, locks)
        try:
            path = on_first(ranks, lambda: _claim(root, options, resume_from, locks, held), f"write to {root}")
        except RunError as error:
            raise UserError(f"--output_dir: {error}") from None
        if ranks.size > 1 and options.save_strategy != "no" and not options.save_only_model:
            token = ranks.broadcast(locks.token)
            on_each(ranks, lambda: _wait_until_visible(path, token), f"read {path}")
        yield RunFolder(path, resume_from)


class _Locks:
    """The system drops such a lock when its process dies, so a killed run never blocks its successor."""

    def __init__(self, held: ExitStack):
        self.token = uuid.uuid4().hex
        self._held = held
        self._folders: set[Path] = set()

    def take(self, folder: Path) -> None:
        if folder in self._folders:
            return
        file = self._held.enter_context((folder / LOCK_FILE).open("a+"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            holder = file.readline().strip() or "it is just starting"
            raise UserError(f"another run is writing to {folder} ({holder}). Choose another --output_dir") from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            say(f"The file system of {folder} has no locks, so a second run there would go unnoticed.")
        file.truncate(0)
        print(f"process {os.getpid()} on {platform.node()}\n{self.token}", file=file, flush=True)
        self._folders.add(folder)


def _choose_checkpoint(root: Path, options: SftOptions, ranks: Ranks, locks: _Locks) -> Path | None:
    if options.resume_from_checkpoint is None:
        return None
    if options.resume_from_checkpoint != "latest":
        path = Path(options.resume_from_checkpoint).expanduser().resolve()
        _check_whole(path, ranks)
        return path
    candidates = on_first(ranks, lambda: _newest_first(root, options.add_version, locks), f"read {root}")
    for path in candidates:
        try:
            _check_whole(path, ranks)
        except DamagedCheckpointError as error:
            say(f"Passing over {path.name}: {error}.")
        else:
            return path
    if candidates:
        raise UserError(f"every checkpoint under {root} is damaged. Move them away to start afresh")
    say(f"There is no checkpoint under {root}, so the run starts afresh.")
    return None


def _newest_first(root: Path, versioned: bool, locks: _Locks) -> list[Path]:
    versions = list(reversed(folders.numbered(root, _VERSION_PATTERN)))
    runs = [*versions, root] if versioned else [root, *versions]
    found = [path for run in runs for path in reversed(folders.checkpoints_in(run))]
    if found:
        locks.take(found[0].parent)  # before the hashes: a live run may be pruning there
    return found


def _check_whole(path: Path, ranks: Ranks) -> None:
    """The ranks share the hashing, and each makes sure that it sees every file."""

    def check() -> list[str]:
        manifest = read_manifest(path)
        names = list(manifest["files"])
        unseen = [name for name in names if not (path / name).exists()]
        return file_faults(path, manifest, [*names[ranks.rank :: ranks.size], *unseen])

    if faults := sorted({fault for own in on_each(ranks, check, f"read {path}") for fault in own}):
        raise damaged(path, faults)


def _claim(root: Path, options: SftOptions, resume_from: Path | None, locks: _Locks, held: ExitStack) -> Path:
    latest = options.resume_from_checkpoint == "latest"
    in_place = resume_from and (latest or (resume_from.parent == root and not options.add_version))
    if resume_from and in_place and not options.ignore_data_skip:
        locks.take(resume_from.parent)
        folders.clear_unfinished(resume_from.parent)
        return resume_from.parent

    root.mkdir(parents=True, exist_ok=True)
    path = _new_version(root) if options.add_version else root
    locks.take(path)
    earlier = [*filter(Path.exists, (path / LOG_NAME, path / ARGS_FILE)), *folders.checkpoints_in(path)]
    if earlier and latest and not resume_from:  # this same job, killed before its first save
        folders.set_aside(path, earlier)
    elif earlier:
        raise UserError(
            f"{path} holds another run ({earlier[-1].name}). Choose another --output_dir, "
            "or continue that run with --resume_from_checkpoint latest"
        )
    folders.clear_unfinished(path)
    held.callback(_withdraw_if_unused, path, options.add_version)
    return path


def _new_version(root: Path) -> Path:
    while True:
        number = max(folders.numbered(root, _VERSION_PATTERN).values(), default=-1) + 1
        path = root / f"v{number}-{time.strftime('%Y%m%d-%H%M%S')}"
        try:
            path.mkdir()
        except FileExistsError:  # a run that started in the same second was quicker
            continue
        return path


def _withdraw_if_unused(path: Path, made_here: bool) -> None:
    """A run that was refused before its first step leaves nothing in the way of the corrected command."""
    if (path / LOG_NAME).exists() or folders.checkpoints_in(path):
        return
    (path / ARGS_FILE).unlink(missing_ok=True)
    if made_here:
        shutil.rmtree(path, ignore_errors=True)


def _wait_until_visible(path: Path, token: str) -> None:
    deadline = time.monotonic() + _VISIBLE_WITHIN_S
    while not ((path / LOCK_FILE).exists() and token in (path / LOCK_FILE).read_text()):
        if time.monotonic() > deadline:
            raise UserError(
                f"{platform.node()} does not see the run's folder {path}. Every rank saves its own optimizer state, "
                "so --output_dir must be on a shared file system, or --save_only_model must be true"
            )
        time.sleep(0.2)

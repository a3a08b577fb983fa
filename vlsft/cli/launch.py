"""Run a command's work on its ranks, and turn however they end into one message and one exit status.

The launcher starts torchrun (`cli.torchrun`), which starts the same command line once for each rank.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NoReturn, TypeVar

import psutil

from vlsft.cli.cluster import Cluster, is_rank, wanted_ranks
from vlsft.cli.launch_folder import FOLDER_VARIABLE, Ending, LaunchFolder, Outcome, soon
from vlsft.cli.torchrun import TIDYING_S, Job
from vlsft.console import say
from vlsft.errors import VlsftError
from vlsft.train.signals import StopRequests, exit_status

T = TypeVar("T")


def prepare_then_run_on_ranks(
    argv: Sequence[str],
    prepare: Callable[[], T],
    work: Callable[[T], int],
    *,
    timeout_s: float = 1800,
    module: str = "vlsft",
) -> int:
    """`prepare` runs once a machine, outside any collective, so no timeout bounds it. Its result is pickled.

    `argv` starts with the command's name. In a rank that was started here, this call ends the process.
    """
    if FOLDER_VARIABLE in os.environ:
        _be_rank(work)
    if is_rank() or wanted_ranks() == 1:
        return work(prepare())
    job = Job(Cluster.from_environment(), [sys.executable, "-P", "-u", "-m", module, *argv], timeout_s)
    with LaunchFolder.create() as folder, _torchrun(job, folder) as torchrun:
        try:
            folder.put("prepared", pickle.dumps(prepare()))
        except VlsftError as error:
            if job.cluster.machines > 1:  # The others are told why, instead of waiting for this machine.
                folder.report("launcher", Outcome(Ending.ERROR, error.exit_status, str(error)))
                torchrun.wait()
            raise
        stop_reason = _wait(torchrun)
        return _conclude(folder, torchrun.returncode, stop_reason)


def _be_rank(work: Callable[[T], int]) -> NoReturn:
    folder = LaunchFolder.attach()
    rank = os.environ["RANK"]
    try:
        outcome = Outcome(Ending.RETURNED, work(pickle.loads(folder.wait_for("prepared"))))
    except VlsftError as error:
        outcome = Outcome(Ending.ERROR, error.exit_status, str(error))
    except KeyboardInterrupt:
        outcome = Outcome(Ending.DEATH, exit_status("SIGINT"), f"rank {rank} was interrupted.")
    except Exception:
        outcome = Outcome(Ending.CRASH, 1, f"rank {rank} failed unexpectedly.\n{traceback.format_exc().rstrip()}")
    with suppress(OSError):
        folder.report(f"rank-{rank}", outcome)
        sys.stdout.flush()
    if outcome.ending == Ending.ERROR:
        # Most errors are raised on all ranks. The first has a folder to tidy, and this exit would cut that short.
        soon(lambda: len(folder.outcomes()) >= int(os.environ["LOCAL_WORLD_SIZE"]), TIDYING_S)
    # Interpreter shutdown would wait on process groups whose other ends may be gone. A rank that returned exits 0
    # whatever its status, or torchrun would end the first rank while that writes the run's last records.
    os._exit(0 if outcome.ending == Ending.RETURNED else 1)


@contextmanager
def _torchrun(job: Job, folder: LaunchFolder) -> Iterator[subprocess.Popen[bytes]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    environment = {
        "OMP_NUM_THREADS": str(max(1, cores // job.cluster.ranks_per_machine)),
        **os.environ,
        FOLDER_VARIABLE: str(folder.path),
        # With -P, the ranks import what this process imports, and nothing from the working folder.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with ExitStack() as opened:
        if job.cluster.machine == 0:
            listener = opened.enter_context(job.cluster.listen())
            cluster = replace(job.cluster, port=listener.getsockname()[1])
            job = replace(job, cluster=cluster, listener=listener.fileno())
        folder.put("job", pickle.dumps(job))
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from vlsft.cli.torchrun import main; main()"],
            env=environment,
            stdin=subprocess.DEVNULL,
            pass_fds=[] if job.listener is None else [job.listener],
            start_new_session=True,
        )
    try:
        yield process
    finally:
        _kill_tree(process)


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.send_signal(signal.SIGSTOP)  # It must start no rank between the listing and the kill.
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
    process.wait()


def _wait(torchrun: subprocess.Popen[bytes]) -> str | None:
    """Wait for the run's end. A stop signal goes on to the ranks, which take as long as they need to save."""
    with StopRequests() as stop:
        soon(lambda: torchrun.poll() is not None or stop.reason, math.inf)
        if stop.reason and torchrun.poll() is None:
            ranks = psutil.Process(torchrun.pid).children()
            if not ranks:
                _kill_tree(torchrun)
            for rank in ranks:
                with suppress(psutil.NoSuchProcess):
                    rank.send_signal(signal.Signals[stop.reason])
            torchrun.wait()
        return stop.reason


def _conclude(folder: LaunchFolder, torchrun_status: int, stop_reason: str | None) -> int:
    cause = folder.first_cause()
    if cause is None and torchrun_status == 0:
        return max(outcome.status for outcome in folder.outcomes().values())
    if stop_reason and (cause is None or cause.status == exit_status(stop_reason)):
        say(f"Stopped by {stop_reason}.")  # It came while the ranks had nothing to save.
        return exit_status(stop_reason)
    failure = VlsftError(cause.message if cause else f"torchrun ended early, with status {torchrun_status}.")
    failure.exit_status = cause.status if cause else 1
    raise failure

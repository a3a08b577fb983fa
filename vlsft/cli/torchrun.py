"""The process between a launcher and its ranks, which runs torchrun and watches how the ranks end.

torchrun runs in a thread, where it installs no signal handlers. Its own would kill ranks that are still saving.
"""

import logging
import math
import os
import pickle
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn

import psutil

from vlsft.cli.cluster import Cluster
from vlsft.cli.launch_folder import Ending, LaunchFolder, Outcome, soon
from vlsft.cli.machines import FAREWELL_S, Machines
from vlsft.errors import RunError
from vlsft.train.signals import STOP_SIGNALS

TIDYING_S = 1
"""After an error, ranks that met it too have this long before they are signalled."""
GRACE_S = 10
"""They then have this long before they are killed."""

_sent: set[tuple[int, int]] = set()
"""The (pid, signal) of ranks that were ended from here, and so are no cause."""


@dataclass(frozen=True)
class Job:
    cluster: Cluster
    command: list[str]
    timeout_s: float
    listener: int | None = None
    """On the first machine, the descriptor of the open port."""


def main() -> NoReturn:
    folder = LaunchFolder.attach()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # The ranks would inherit SIG_IGN, but not a handler.
    job: Job = pickle.loads(folder.wait_for("job"))
    _import_torch_quietly()
    from torch.distributed import DistError

    try:
        _run(job, folder)
    except RunError as error:
        folder.report("torchrun", Outcome(Ending.DEATH, 1, str(error)))
    except DistError:
        lost = f"lost contact with the first machine, at {job.cluster.address}:{job.cluster.port}."
        folder.report("torchrun", Outcome(Ending.DEATH, 1, lost))
    _end_ranks()
    os._exit(0)


def _import_torch_quietly() -> None:
    """Failures are reported once, by the launcher. torch reads its C++ log level at import; ranks keep the user's."""
    logging.disable()
    is_ours = "TORCH_CPP_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "FATAL")
    import torch.distributed.run  # noqa: F401

    if is_ours:
        del os.environ["TORCH_CPP_LOG_LEVEL"]


def _run(job: Job, folder: LaunchFolder) -> None:
    machines = Machines(_open_store(job, folder), job.cluster, folder, job.timeout_s)
    machines.meet()
    agent = threading.Thread(target=_run_agent, args=(job, folder), daemon=True)

    def ended() -> bool:
        return not agent.is_alive()

    if not machines.failed():
        agent.start()
        try:
            soon(lambda: ended() or machines.failed(), math.inf)
            if ended() and not folder.first_cause():
                machines.leave()
                return
        except RuntimeError:
            # The first machine leaves as soon as all have passed torchrun's last barrier.
            if soon(ended, GRACE_S) and not folder.first_cause():
                return
            raise
    machines.failed()
    soon(ended, TIDYING_S)
    _end_ranks()
    soon(ended, TIDYING_S)
    machines.exchange_causes()


def _open_store(job: Job, folder: LaunchFolder) -> Any:
    """torchrun would listen on every interface. Being multi-tenant, it takes over this server instead."""
    from torch.distributed import TCPStore

    address, port = job.cluster.address, job.cluster.port
    timeout = timedelta(seconds=max(job.timeout_s, FAREWELL_S))
    if job.listener is not None:
        return TCPStore(address, port, None, True, timeout, multi_tenant=True, master_listen_fd=job.listener)

    def answers() -> bool:
        with suppress(OSError), socket.create_connection((address, port), timeout=GRACE_S):
            return True
        return False

    soon(lambda: answers() or bool(folder.first_cause()), job.timeout_s)
    if not soon(answers, FAREWELL_S if folder.first_cause() else 0):
        raise RunError(f"NODE_RANK 0 did not answer at {address}:{port} within --ddp_timeout, {job.timeout_s:g} s.")
    return TCPStore(address, port, None, False, timeout)


def _run_agent(job: Job, folder: LaunchFolder) -> None:
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import parse_args, run

    cluster = job.cluster
    flags = {
        "nnodes": cluster.machines,
        "node-rank": cluster.machine,
        "nproc-per-node": cluster.ranks_per_machine,
        "master-addr": cluster.address,
        "master-port": cluster.port,
        "log-dir": folder.path / "torchrun",
    }
    try:
        run(parse_args([*(f"--{name}={value}" for name, value in flags.items()), "--no-python", "--", *job.command]))
    except ChildFailedError as error:
        _report_deaths(error.failures, folder)
    except Exception as error:
        folder.report("torchrun", Outcome(Ending.CRASH, 1, f"torchrun failed: {error}"))


def _report_deaths(failures: dict[int, Any], folder: LaunchFolder) -> None:
    """torchrun also lists the ranks that it ended itself: at once with SIGTERM, or later with SIGKILL."""
    reported = folder.outcomes()
    start = min(failure.timestamp for failure in failures.values())
    first = {rank: failure.exitcode for rank, failure in failures.items() if failure.timestamp <= start + 1}
    suspects = {rank: code for rank, code in first.items() if code != -signal.SIGTERM} or first
    for rank, code in suspects.items():
        if f"rank-{rank}" in reported or (failures[rank].pid, -code) in _sent:
            continue
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        hint = " The system does that when it runs out of memory." if code == -signal.SIGKILL else ""
        folder.report(
            f"rank-{rank}", Outcome(Ending.DEATH, 128 - code if code < 0 else code, f"rank {rank} {how}.{hint}")
        )


def _end_ranks() -> None:
    """SIGTERM ends a rank that is starting. One that trains is left a moment to write its last records."""
    ranks = psutil.Process().children()

    def send(number: signal.Signals) -> None:
        for rank in ranks:
            _sent.add((rank.pid, number))
            with suppress(psutil.NoSuchProcess):
                rank.send_signal(number)

    def ended() -> bool:
        return not any(rank.is_running() for rank in ranks)

    send(signal.SIGTERM)
    if not soon(ended, GRACE_S):
        send(signal.SIGKILL)
        soon(ended, GRACE_S)

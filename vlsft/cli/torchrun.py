"""The process between a launcher and its ranks: torchrun, and what the machines of a run tell each other.

torchrun runs in a thread, where it installs no signal handlers. Its own would kill ranks that are still saving.
"""

import logging
import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn

import psutil

from vlsft.cli.cluster import Cluster
from vlsft.cli.launch_folder import POLL_S, Ending, LaunchFolder, Outcome
from vlsft.errors import RunError
from vlsft.train.signals import STOP_SIGNALS

TIDYING_S = 1
"""After an error, ranks that met it too have this long before they are signalled."""
GRACE_S = 10
"""They then have this long before they are killed."""
FAREWELL_S = 2 * GRACE_S
"""After a failure, the machines wait this long to hear each other's causes."""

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
    cluster = job.cluster
    store = _open_store(job, folder)
    machines = range(cluster.machines)
    store.set(f"joined/{cluster.machine}", "")

    def failed() -> bool:
        if folder.first_cause():
            store.set("failed", "")
        return store.check(["failed"])

    def absent() -> list[int]:
        return [machine for machine in machines if not store.check([f"joined/{machine}"])]

    if not soon(lambda: failed() or not absent(), job.timeout_s):
        raise RunError(
            f"NODE_RANK {', '.join(map(str, absent()))} did not join {cluster.address}:{cluster.port} "
            f"within --ddp_timeout, {job.timeout_s:g} s."
        )
    agent = threading.Thread(target=_run_agent, args=(job, folder), daemon=True)
    if not failed():
        agent.start()
    try:
        while agent.is_alive() and not failed():
            agent.join(4 * POLL_S)
    except RuntimeError:
        # The first machine leaves as soon as all have passed torchrun's last barrier.
        agent.join(GRACE_S)
        if agent.is_alive():
            raise
        return
    if agent.is_alive() or folder.first_cause() or not agent.ident:
        failed()
        soon(lambda: not agent.is_alive(), TIDYING_S)
        _end_ranks()
        soon(lambda: not agent.is_alive(), 1)
        _exchange_causes(store, cluster, folder)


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


def _exchange_causes(store: Any, cluster: Cluster, folder: LaunchFolder) -> None:
    """Every machine ends with the same message, whichever of them met the cause."""
    cause = folder.first_cause() or Outcome(Ending.PEER, 1, "another machine failed; its output has the cause.")
    folder.report("machine", cause)
    store.set(f"cause/{cluster.machine}", cause.to_json())
    others = {machine: f"cause/{machine}" for machine in range(cluster.machines) if machine != cluster.machine}
    soon(lambda: all(store.check([key]) for key in others.values()), FAREWELL_S)
    told = {machine: Outcome.from_json(store.get(key)) for machine, key in others.items() if store.check([key])}
    for machine, theirs in told.items():
        message = f"on NODE_RANK {machine}: {theirs.message}"
        folder.report(f"machine-{machine}", Outcome(Ending(theirs.ending), theirs.status, message))
    store.add("heard", 1)
    if cluster.machine == 0:
        soon(lambda: store.add("heard", 0) > len(told), GRACE_S)


def soon(happened: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not happened():
        if time.monotonic() >= deadline:
            return False
        time.sleep(4 * POLL_S)
    return True

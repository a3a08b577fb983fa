"""The launcher, with real torchrun and real gloo ranks on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from vlsft.cli.cluster import wanted_ranks
from vlsft.cli.launch import prepare_then_run_on_ranks
from vlsft.errors import UserError
from vlsft.train.signals import StopRequests

ROOT = Path(__file__).parents[2]
PATIENCE_S = 180
LAUNCH_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "OMP_NUM_THREADS")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in (*LAUNCH_VARIABLES, "NPROC_PER_NODE", "NNODES", "NODE_RANK"):
        monkeypatch.delenv(name, raising=False)


class Launch:
    def __init__(self, folder, scenario, timeout, environment):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.launch_job", folder, scenario, str(timeout)],
            cwd=ROOT,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stderr=subprocess.PIPE,
            text=True,
        )

    def seen(self, rank):
        path = self.folder / f"rank-{rank}.json"
        wait_until(lambda: path.exists() or self.process.poll() is not None)
        assert path.exists(), self.end()
        return json.loads(path.read_text())

    def tree(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def end(self):
        """stderr closes only when every process of the run has ended."""
        message = self.process.communicate(timeout=PATIENCE_S)[1]
        return self.process.returncode, message


def wait_until(happened):
    deadline = time.monotonic() + PATIENCE_S
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def launch(tmp_path):
    launches = []

    def start(scenario, name="run", timeout=120, **environment):
        launches.append(Launch(tmp_path / name, scenario, timeout, {"NPROC_PER_NODE": 2} | environment))
        return launches[-1]

    yield start
    for started in launches:
        started.process.kill()
        started.process.wait()


@pytest.fixture
def machine(launch):
    cluster = {"NNODES": 2, "NPROC_PER_NODE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return lambda number, scenario, **settings: launch(scenario, NODE_RANK=number, **cluster, **settings)


def test_two_runs_share_a_machine_on_loopback_and_a_signal_or_a_kill_leaves_nothing(launch, tmp_path):
    port, temporary = free_port(), tmp_path / "tmp"
    temporary.mkdir()
    signalled = launch("loop", "signalled", TMPDIR=temporary)
    killed = launch("loop", "killed", TMPDIR=temporary, MASTER_PORT=port)
    seen = [run.seen(rank) for run in (signalled, killed) for rank in (0, 1)]
    assert [rank["sum"] for rank in seen] == [3] * 4
    assert seen[1]["prepared_by"] == signalled.process.pid
    assert seen[0]["MASTER_PORT"] != seen[2]["MASTER_PORT"] == str(port)
    assert seen[0]["OMP_NUM_THREADS"] == str(max(1, len(os.sched_getaffinity(0)) // 2))
    processes = signalled.tree() + killed.tree()
    listening = [c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}

    signalled.process.send_signal(signal.SIGUSR1)
    killed.process.kill()

    assert signalled.end() == (128 + signal.SIGUSR1, "")
    assert [(signalled.folder / f"saved-{rank}").read_text() for rank in (0, 1)] == ["SIGUSR1"] * 2
    killed.end()
    wait_until(lambda: not any(map(is_alive, processes)))
    assert not list(temporary.glob("vlsft-*"))


def test_a_signal_sent_to_every_process_as_slurm_does_still_saves(launch):
    run = launch("loop")
    run.seen(0), run.seen(1)
    for process in [*run.tree(), run.process]:
        process.send_signal(signal.SIGTERM)
    assert run.end() == (128 + signal.SIGTERM, "")
    assert (run.folder / "saved-0").read_text() == "SIGTERM"


def test_an_error_in_one_rank_is_one_message_with_its_status(launch):
    assert launch("error").end() == (2, "error: checkpoint-7 does not exist\n")


def test_a_dead_rank_ends_the_run_and_is_named(launch):
    status, message = launch("death").end()
    assert status == 128 + signal.SIGKILL
    assert message.startswith("error: rank 1 was killed by SIGKILL.")
    assert message.count("\n") == 1


def test_a_fault_of_ours_keeps_its_traceback_and_hides_the_broken_collectives(launch):
    status, message = launch("crash").end()
    assert (status, message.count("Traceback")) == (1, 1)
    assert message.endswith("KeyError: 'a fault of ours'\n")


def test_bad_data_is_reported_once_and_no_rank_works(launch):
    run = launch("bad_data")
    assert run.end() == (2, "error: rows.jsonl is missing\n")
    assert not list(run.folder.iterdir())


def test_a_busy_port_is_one_line(launch):
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        status, message = launch("finish", MASTER_PORT=port).end()
    assert status == 2
    assert message.startswith(f"error: MASTER_PORT {port} cannot be opened: Address already in use.")
    assert message.count("\n") == 1


def test_a_data_check_slower_than_the_timeout_still_meets_the_other_machine(machine):
    runs = [machine(0, "finish", timeout=5), machine(1, "slow_data", timeout=5)]
    assert [run.end() for run in runs] == [(0, "")] * 2
    assert runs[0].seen(0)["sum"] == runs[1].seen(1)["sum"] == 3


@pytest.mark.parametrize(
    ("scenario", "cause"), [("error", "checkpoint-7 does not exist"), ("bad_data", "rows.jsonl is missing")]
)
def test_what_one_machine_lacks_is_named_on_both(machine, scenario, cause):
    runs = [machine(0, "loop"), machine(1, scenario)]
    assert [run.end() for run in runs] == [(2, f"error: on NODE_RANK 1: {cause}\n"), (2, f"error: {cause}\n")]


@pytest.mark.parametrize(("present", "words"), [(0, "NODE_RANK 1 did not join"), (1, "NODE_RANK 0 did not answer")])
def test_a_machine_that_never_joins_ends_the_other(machine, present, words):
    status, message = machine(present, "finish", timeout=1).end()
    assert status == 1
    assert words in message
    assert message.count("\n") == 1


def test_a_machine_that_vanishes_is_named_and_not_waited_for(machine):
    first, second = machine(0, "loop", timeout=5), machine(1, "loop", timeout=5)
    first.seen(0), second.seen(1)
    second.process.kill()
    assert first.end() == (1, "error: NODE_RANK 1 stopped answering.\n")


def pid_of_the_work():
    return prepare_then_run_on_ranks(["sft"], lambda: None, lambda _: os.getpid())


def test_one_rank_runs_in_this_process(monkeypatch):
    monkeypatch.setenv("NPROC_PER_NODE", "1")
    assert pid_of_the_work() == os.getpid()


def test_a_rank_of_another_torchrun_starts_no_more(monkeypatch):
    for name, value in {"NPROC_PER_NODE": "2", "LOCAL_RANK": "1", "WORLD_SIZE": "6"}.items():
        monkeypatch.setenv(name, value)
    assert (pid_of_the_work(), wanted_ranks()) == (os.getpid(), 6)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ("NPROC_PER_NODE=two", "NPROC_PER_NODE=two must be a whole number"),
        ("NPROC_PER_NODE=0", "from 1 to"),
        ("NPROC_PER_NODE=2 MASTER_PORT=70000", "MASTER_PORT=70000"),
        ("NNODES=2 MASTER_ADDR=127.0.0.1", "needs NODE_RANK"),
        ("NNODES=2 NODE_RANK=0", "needs MASTER_ADDR"),
        ("NNODES=2 NODE_RANK=2 MASTER_ADDR=127.0.0.1", "NODE_RANK=2 must be a whole number from 0 to 1"),
    ],
)
def test_bad_launch_variables_are_named(monkeypatch, variables, words):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    with pytest.raises(UserError, match=words):
        pid_of_the_work()


def test_only_a_second_ctrl_c_does_not_wait():
    before = signal.getsignal(signal.SIGTERM)
    with StopRequests() as stop:
        assert stop.reason is None
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
        assert stop.reason == "SIGTERM"
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGTERM) is before

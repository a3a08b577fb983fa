"""A small job for the real launcher: `python -m tests.support.launch_job FOLDER SCENARIO [TIMEOUT]`.

Its ranks add up their numbers until something ends them, and leave what they saw in FOLDER.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

from vlsft.cli.launch import prepare_then_run_on_ranks
from vlsft.errors import UserError, VlsftError
from vlsft.train.signals import StopRequests, exit_status


def prepare():
    if SCENARIO == "bad_data":
        raise UserError("rows.jsonl is missing")
    if SCENARIO == "slow_data":
        deadline = time.monotonic() + 60
        while not (FOLDER / "meeting-0").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(TIMEOUT + 1)
    return os.getpid()


def work(prepared_by):
    from vlsft.model.ranks import join_ranks

    (FOLDER / f"meeting-{os.environ['RANK']}").touch()
    ranks = join_ranks(use_cpu=True, timeout_s=TIMEOUT)
    is_last = ranks.rank == ranks.size - 1
    seen = {"sum": sum(ranks.gather(ranks.rank + 1)), "prepared_by": prepared_by, "pid": os.getpid()}
    seen |= {name: os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT", "OMP_NUM_THREADS")}
    with StopRequests() as stop:
        (FOLDER / f"partial-{ranks.rank}").write_text(json.dumps(seen))
        (FOLDER / f"partial-{ranks.rank}").rename(FOLDER / f"rank-{ranks.rank}.json")
        ranks.gather(None)
        if is_last and SCENARIO == "error":
            raise UserError("checkpoint-7 does not exist")
        if is_last and SCENARIO == "crash":
            raise KeyError("a fault of ours")
        if is_last and SCENARIO == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        while SCENARIO not in ("finish", "slow_data"):
            if reason := next(filter(None, ranks.gather(stop.reason)), None):
                time.sleep(0.5 if ranks.is_first else 0)
                (FOLDER / f"saved-{ranks.rank}").write_text(reason)
                return exit_status(reason)
            time.sleep(0.05)
    return 0


if __name__ == "__main__":
    FOLDER, SCENARIO = Path(sys.argv[1]), sys.argv[2]
    TIMEOUT = float(sys.argv[3]) if sys.argv[3:] else 120
    try:
        sys.exit(prepare_then_run_on_ranks(sys.argv[1:], prepare, work, timeout_s=TIMEOUT, module=__spec__.name))
    except VlsftError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)

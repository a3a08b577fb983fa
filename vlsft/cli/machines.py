"""What the machines of a run tell each other, through the first one's store: that they are there, and what failed."""

import time
from typing import Any

from vlsft.cli.cluster import Cluster
from vlsft.cli.launch_folder import Ending, LaunchFolder, Outcome, soon
from vlsft.errors import RunError

FAREWELL_S = 20
"""After a failure, the machines wait this long to hear each other's causes."""
SILENCE_S = 60
"""A machine that is silent for this long, or for --ddp_timeout if that is shorter, is gone."""


class Machines:
    def __init__(self, store: Any, cluster: Cluster, folder: LaunchFolder, timeout_s: float):
        self._store, self._cluster, self._folder, self._timeout_s = store, cluster, folder, timeout_s
        self._others = [machine for machine in range(cluster.machines) if machine != cluster.machine]
        self._last_beat: dict[int, tuple[int, float]] = {}

    def meet(self) -> None:
        def absent() -> list[int]:
            return [machine for machine in self._others if not self._has("beat", machine)]

        if not soon(lambda: self.failed() or not absent(), self._timeout_s):
            raise RunError(
                f"NODE_RANK {', '.join(map(str, absent()))} did not join {self._cluster.address}:{self._cluster.port} "
                f"within --ddp_timeout, {self._timeout_s:g} s."
            )

    def failed(self) -> bool:
        """Whether any machine has failed. Each call also shows the others that this one is there."""
        self._store.add(f"beat/{self._cluster.machine}", 1)
        # Only the first machine watches the rest. They notice its loss by that of the store.
        if (self._cluster.machine == 0 and self._silent()) or self._folder.first_cause():
            self._store.set("failed", "")
        return self._store.check(["failed"])

    def leave(self) -> None:
        self._store.set(f"left/{self._cluster.machine}", "")

    def exchange_causes(self) -> None:
        """Every machine ends with the same message, whichever of them met the cause."""
        cause = self._folder.first_cause() or Outcome(Ending.PEER, 1, "another machine failed.")
        self._folder.report("machine", cause)
        self._store.set(f"cause/{self._cluster.machine}", cause.to_json())
        soon(lambda: all(self._has("cause", one) or one in self._silent() for one in self._others), FAREWELL_S)
        heard = [machine for machine in self._others if self._has("cause", machine)]
        for machine in self._others:
            outcome = Outcome(Ending.DEATH, 1, f"NODE_RANK {machine} stopped answering.")
            if machine in heard:
                theirs = Outcome.from_json(self._store.get(f"cause/{machine}"))
                outcome = Outcome(Ending(theirs.ending), theirs.status, f"on NODE_RANK {machine}: {theirs.message}")
            if not self._has("left", machine):
                self._folder.report(f"machine-{machine}", outcome)
        self._store.add("heard", 1)
        if self._cluster.machine == 0:  # The store ends with it.
            soon(lambda: self._store.add("heard", 0) > len(heard), FAREWELL_S)

    def _has(self, what: str, machine: int) -> bool:
        return self._store.check([f"{what}/{machine}"])

    def _silent(self) -> list[int]:
        now, silent = time.monotonic(), []
        for machine in self._others:
            if self._has("beat", machine) and not self._has("left", machine):
                beats = self._store.add(f"beat/{machine}", 0)
                if self._last_beat.get(machine, (None,))[0] != beats:
                    self._last_beat[machine] = beats, now
                elif now - self._last_beat[machine][1] > min(SILENCE_S, self._timeout_s):
                    silent.append(machine)
        return silent

"""How many ranks and machines the environment asks for, and where they meet."""

import os
import socket
from dataclasses import dataclass

from vlsft.errors import UserError

LOOPBACK = "127.0.0.1"
TORCHRUN_PORT = 29500
MAX_RANKS_PER_MACHINE = 1024


@dataclass(frozen=True)
class Cluster:
    ranks_per_machine: int
    machines: int
    machine: int
    address: str
    port: int
    """0 asks for a free one."""

    @classmethod
    def from_environment(cls) -> "Cluster":
        machines = _whole_number("NNODES", 1, least=1)
        port = _whole_number("MASTER_PORT", 0, most=65535)
        if machines == 1:
            return cls(ranks_per_machine(), 1, 0, LOOPBACK, port)
        for name in ("NODE_RANK", "MASTER_ADDR"):
            if not os.environ.get(name):
                raise UserError(f"NNODES={machines} needs {name} too, on every machine.")
        machine = _whole_number("NODE_RANK", 0, most=machines - 1)
        return cls(ranks_per_machine(), machines, machine, os.environ["MASTER_ADDR"], port or TORCHRUN_PORT)

    def listen(self) -> socket.socket:
        """The first machine's socket. It is opened once and handed on, so no other run can take the port between."""
        try:
            # A host name may resolve to loopback here and still be how the other machines reach this one.
            if self.address == "localhost" or self.address.startswith("127."):
                return socket.create_server((self.address, self.port))
            if socket.has_dualstack_ipv6():
                return socket.create_server(("", self.port), family=socket.AF_INET6, dualstack_ipv6=True)
            return socket.create_server(("", self.port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            way_out = "Choose another" if self.machines > 1 else "Unset it, and a free port is picked"
            raise UserError(f"MASTER_PORT {self.port} cannot be opened: {cause}. {way_out}.") from None


def ranks_per_machine() -> int:
    if os.environ.get("NPROC_PER_NODE") in ("auto", "gpu"):
        import torch

        return max(1, torch.cuda.device_count())
    return _whole_number("NPROC_PER_NODE", 1, least=1, most=MAX_RANKS_PER_MACHINE)


def is_rank() -> bool:
    """Some schedulers set RANK and WORLD_SIZE for a whole machine. Only torchrun and its kin set LOCAL_RANK too."""
    return "LOCAL_RANK" in os.environ and _whole_number("WORLD_SIZE", 1) > 1


def wanted_ranks() -> int:
    """The size of the run, whether or not its ranks have started."""
    if is_rank():
        return _whole_number("WORLD_SIZE", 1)
    return ranks_per_machine() * _whole_number("NNODES", 1, least=1)


def _whole_number(name: str, default: int, least: int = 0, most: int = 2**20) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        raise UserError(f"{name}={text} must be a whole number from {least} to {most}.")
    return int(text)

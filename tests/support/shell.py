"""Real bash, whose `vlsft` calls run in this process, where torch is already imported."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

from vlsft.cli.main import main

ROOT = Path(__file__).parents[2]
RELAY = """
import json, os, sys
channel = int(os.environ["RELAY_FD"])
with open(channel, "w", closefd=False) as requests:
    print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]), file=requests)
sys.exit(os.read(channel, 1)[0])
"""


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{body}\n")
    path.chmod(0o755)


def checkout(folder):
    """A copy of the scripts, beside a .venv whose pip installs nothing and whose vlsft is the relay."""
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    python, programs = shlex.quote(sys.executable), folder / ".venv/bin"
    write_program(programs / "vlsft", f'exec {python} -IS -c {shlex.quote(RELAY)} "$@"')
    write_program(programs / "python", f'[[ $1$2 == -mpip ]] && exec "${{0%/*}}/pip" "${{@:3}}"\nexec {python} "$@"')
    for name in ("pip", "ruff", "mypy", "pytest"):
        write_program(programs / name, f'echo {name} "$@" >>{shlex.quote(str(folder / "calls.txt"))}')
    (programs / "activate").touch()
    return folder


def run_bash(text, folder, vlsft=main, **variables):
    """The exit status of `text`, run in a `checkout`. `vlsft(argv)` sees the caller's folder and variables."""
    ours, theirs = socket.socketpair()
    environment = os.environ | {
        "PATH": f"{folder / '.venv/bin'}:{os.environ['PATH']}",
        "RELAY_FD": str(theirs.fileno()),
        **{name: str(value) for name, value in variables.items()},
    }
    with theirs:
        command = ["bash", "-euo", "pipefail", "-c", text]
        shell = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
        )
    with shell, ours, ours.makefile() as requests:
        for argv, working_folder, exported in map(json.loads, requests):
            with chdir(working_folder), mock.patch.dict(os.environ, exported, clear=True):
                ours.sendall(bytes([vlsft(argv)]))
    return shell.returncode

"""The `vlsft` command: picks a subcommand, and turns its failures into one message and an exit status."""

import os
import signal
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import NoReturn

from vlsft import __version__
from vlsft.errors import UserError, VlsftError

COMMANDS = {
    "sft": "fine-tune a model, with ms-swift's flags",
    "eval": "score a model, an endpoint or saved predictions on GUI actions",
    "infer": "get a model's replies",
    "export": "merge an adapter, or strip a checkpoint to its weights",
    "verify": "check a checkpoint's files and logits",
    "data": "check, view and convert datasets",
    "logs": "follow, summarise, plot and compare runs",
    "demo": "train a small model on drawn screens, with no download",
    "doctor": "show versions, devices and what to install to go faster",
}


def usage() -> str:
    commands = "".join(f"  {name:<8}{summary}\n" for name, summary in COMMANDS.items())
    return f"usage: vlsft COMMAND [OPTIONS]\n\n{commands}\n`vlsft COMMAND --help` lists a command's options."


def dispatch(argv: list[str]) -> int:
    """Each command is a module, imported only when it runs, so that the light ones never load torch."""
    if not argv:
        raise UserError(f"no command was given.\n{usage()}")
    name, *arguments = argv
    if name in ("-h", "--help", "help"):
        print(usage())
        return 0
    if name in ("-V", "--version"):
        print(f"vlsft {__version__}")
        return 0
    if name not in COMMANDS:
        raise UserError(f"{name} is not a command. The nearest is `{get_close_matches(name, COMMANDS, 1, 0)[0]}`.")
    return import_module(f"vlsft.cli.{name}").run(arguments)


def main(argv: list[str]) -> int:
    try:
        return dispatch(argv)
    except VlsftError as error:
        # Not `say`: under someone else's torchrun, the rank that fails may not be the first.
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except SystemExit as request:
        if isinstance(request.code, str):
            raise
        return request.code or 0
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def run() -> NoReturn:
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python flushes stdout again at exit, and must not fail there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    sys.exit(status)

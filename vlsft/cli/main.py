"""The `vlsft` command: picks a subcommand, and turns its failures into one message and an exit status."""

import gc
import os
import signal
import sys
from typing import NoReturn

from vlsft import __version__
from vlsft.cli.commands import run_command
from vlsft.errors import VlsftError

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


def dispatch(argv: list[str]) -> int:
    if argv[:1] in (["-V"], ["--version"]):
        print(f"vlsft {__version__}")
        return 0
    return run_command("vlsft", "vlsft.cli", COMMANDS, argv)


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
    # Imports and datasets are millions of lasting objects, and each full collection would walk them all again.
    gc.set_threshold(2000, 10, 1000)
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python flushes stdout again at exit, and must not fail there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    gc.freeze()  # as would the collections at exit
    sys.exit(status)

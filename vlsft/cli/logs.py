"""`vlsft logs`. Each command imports only what it needs, so that all start at once."""

import json
from argparse import Namespace

from vlsft.console import say
from vlsft.errors import UserError
from vlsft.options.logs import logs_parser


def run(argv: list[str]) -> int:
    arguments = logs_parser().parse_args(argv)
    try:
        {"tail": _tail, "summary": _summary, "plot": _plot, "compare": _compare}[arguments.command](arguments)
    except OSError as error:
        if error.filename is None:
            raise
        raise UserError(f"{error.filename}: {error.strerror}.") from None
    return 0


def _tail(arguments: Namespace) -> None:
    from vlsft.runlog.tail import follow, tail

    for row in (follow if arguments.follow else tail)(arguments.runs[0], arguments.lines):
        print(row, flush=arguments.follow)


def _summary(arguments: Namespace) -> None:
    from vlsft.runlog.describe import describe
    from vlsft.runlog.reader import read_run
    from vlsft.runlog.summary import summarise

    summary = summarise(read_run(arguments.runs[0]))
    print(json.dumps(summary, indent=2) if arguments.json else describe(summary))


def _plot(arguments: Namespace) -> None:
    from vlsft.runlog.plot import draw
    from vlsft.runlog.reader import read_run

    runs = [read_run(path) for path in arguments.runs]
    replacing = arguments.output.exists()
    draw(runs, arguments.output)
    say(f"{'Replaced' if replacing else 'Wrote'} {arguments.output}")


def _compare(arguments: Namespace) -> None:
    from vlsft.runlog.describe import compare, differing_options
    from vlsft.runlog.reader import read_run, run_names
    from vlsft.runlog.sources import read_run_options
    from vlsft.runlog.summary import summarise

    runs = [read_run(path) for path in arguments.runs]
    summaries = [summarise(run) for run in runs]
    options = [read_run_options(run.path) for run in runs]
    if arguments.json:
        print(json.dumps({"runs": summaries, "options": differing_options(options)}, indent=2))
    else:
        print(compare(run_names(runs), summaries, options))

"""`vlsft export`."""

from vlsft.options.export import ExportOptions
from vlsft.options.parse import parse_options


def run(argv: list[str]) -> int:
    options = parse_options(ExportOptions, argv, prog="vlsft export")
    from vlsft.train.export import export  # after the options, so that --help and a mistyped flag need no torch

    print(export(options))
    return 0

"""`vlsft demo`: from nothing to a scored model, through the ordinary commands."""

from vlsft.cli.main import dispatch
from vlsft.options.demo import DemoOptions
from vlsft.options.parse import parse_options


def run(argv: list[str]) -> int:
    options = parse_options(DemoOptions, argv, prog="vlsft demo")
    from vlsft.demo.run import run_demo

    return run_demo(options, dispatch)

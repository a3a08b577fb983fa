"""`vlsft verify`."""

from pathlib import Path

from vlsft.options.export import VerifyOptions
from vlsft.options.parse import parse_options


def run(argv: list[str]) -> int:
    options = parse_options(VerifyOptions, argv, prog="vlsft verify")
    from vlsft.train.checkpoint.verify import verify  # after the options, so that --help needs no torch

    print(verify(Path(options.checkpoint).expanduser().resolve(), options.model, options.use_cpu))
    return 0

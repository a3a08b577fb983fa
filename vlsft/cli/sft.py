"""`vlsft sft`: check the options and the data, then train on every rank."""

from typing import TYPE_CHECKING

from vlsft.cli.cluster import wanted_ranks
from vlsft.cli.launch import prepare_then_run_on_ranks
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions
from vlsft.train.zero_config import zero_settings

if TYPE_CHECKING:
    from vlsft.encoding.prepare import TrainingData


def run(argv: list[str]) -> int:
    options = parse_options(SftOptions, argv, prog="vlsft sft")
    ranks = wanted_ranks()
    options.gradient_accumulation_steps = options.accumulation(ranks)
    zero_settings(options)  # A bad DeepSpeed config is refused before the data is read.

    # Imports wait until they are needed: a bad option is reported at once, and the launcher never loads torch.
    def prepare() -> "TrainingData":
        from vlsft.encoding.prepare import prepare_training

        return prepare_training(options)

    def work(data: "TrainingData") -> int:
        from vlsft.train.run import train

        return train(options, data)

    if options.dry_run:
        data = prepare()
        from vlsft.train.report import dry_run

        return dry_run(options, data, ranks)
    return prepare_then_run_on_ranks(["sft", *argv], prepare, work, timeout_s=options.ddp_timeout)

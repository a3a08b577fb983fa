"""Prints docs/options.md from the definitions of the options: `python scripts/options_page.py > docs/options.md`."""

import argparse
import inspect
from collections.abc import Iterable, Iterator

from vlsft.options import sft_parts
from vlsft.options.base import Options
from vlsft.options.data import DataOptions
from vlsft.options.data_commands import CheckOptions, DataExportOptions, ShowOptions
from vlsft.options.demo import DemoOptions
from vlsft.options.eval import CompareOptions, EvalOptions, InferOptions
from vlsft.options.export import ExportOptions, VerifyOptions
from vlsft.options.flags import default_text, value_hint
from vlsft.options.foreign import Unneeded, Unsupported, spelling
from vlsft.options.logs import logs_parser
from vlsft.options.model import ModelOptions
from vlsft.options.sft import SftOptions

INTRODUCTION = """# Options

This page is generated: `python scripts/options_page.py > docs/options.md`.

A flag is written `--a_b V`, `--a-b V`, `--a_b=V` or as a unique prefix. A boolean takes `true` or `false`, or stands
alone for true. A list follows one flag, separated by spaces. A repeated flag keeps its last value, but repeated
`--dataset` and `--val_dataset` add up.

Options may come from a YAML or JSON file of up to 1 MiB, given first or after `--config`. Flags override the file, and
the file overrides the environment. Paths are relative to the working folder. A run's `args.json` is such a file.

```yaml
model: Qwen/Qwen2.5-VL-3B-Instruct
dataset: [train.jsonl]
coordinates: pixels
lr: 1e-4
ENV:
  NPROC_PER_NODE: 2
```
"""
SHARED = {"Model options": ModelOptions, "Data options": DataOptions}
SFT_GROUPS = {
    "What trains": sft_parts.TuningOptions,
    "Optimizer": sft_parts.OptimizerOptions,
    "Schedule": sft_parts.ScheduleOptions,
    "Batches": sft_parts.BatchOptions,
    "Memory and speed": sft_parts.MemoryOptions,
    "Saving and resuming": sft_parts.SavingOptions,
    "Validation": sft_parts.EvaluationOptions,
    "Logging": sft_parts.LoggingOptions,
    "Guards": sft_parts.GuardOptions,
}
COMMANDS = {
    "sft": SftOptions,
    "eval": EvalOptions,
    "eval compare": CompareOptions,
    "infer": InferOptions,
    "export": ExportOptions,
    "verify": VerifyOptions,
    "data check": CheckOptions,
    "data show": ShowOptions,
    "data export": DataExportOptions,
    "demo": DemoOptions,
}


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    columns = header.split(", ")
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |\n" for line in lines)


def flag_names(names: Iterable[str]) -> str:
    return ", ".join(f"`--{name}`" for name in names)


def option_table(cls: type[Options], names: Iterable[str]) -> str:
    def row(name: str) -> list[str]:
        field = cls.model_fields[name]
        aliases = [alias for alias, target in cls.aliases.items() if target == name]
        default = "required" if field.is_required() else default_text(field)
        values = value_hint(field.annotation).replace("|", ", ")
        return [flag_names([name, *aliases]), values, default, (field.description or "").replace("|", "\\|")]

    return table("flag, value, default, meaning", map(row, names))


def command_section(command: str, cls: type[Options]) -> Iterator[str]:
    yield f"## `{' '.join(['vlsft', command, *map(str.upper, cls.positionals)])}`\n"
    yield f"{inspect.cleandoc(cls.__doc__ or '')}\n"
    shared = {title: group for title, group in SHARED.items() if issubclass(cls, group)}
    if shared:
        links = [f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in shared]
        yield f"It takes the {' and the '.join(links)} too.\n"
    groups = SFT_GROUPS if cls is SftOptions else {}
    listed = {
        (name, field.description) for group in (shared | groups).values() for name, field in group.model_fields.items()
    }
    yield option_table(
        cls, [name for name, field in cls.model_fields.items() if (name, field.description) not in listed]
    )
    for title, group in groups.items():
        yield f"### {title}\n"
        yield option_table(cls, group.model_fields)


def logs_section() -> Iterator[str]:
    (commands,) = (action for action in logs_parser()._actions if isinstance(action, argparse._SubParsersAction))
    yield "## `vlsft logs`\n"
    yield table(
        "command, argument, meaning",
        (
            [f"`{name}`", ", ".join(f"`{flag}`" for flag in action.option_strings) or "RUN", action.help]
            for name, parser in commands.choices.items()
            for action in parser._actions
            if action.dest != "help"
        ),
    )


def swift_section() -> Iterator[str]:
    unneeded: dict[str, list[str]] = {}
    refused: dict[str, list[str]] = {}
    for name, fate in SftOptions.foreign_flags.items():
        if isinstance(fate, Unneeded):
            unneeded.setdefault(fate.reason, []).append(f"`--{name}`")
        elif isinstance(fate, Unsupported):
            accepted = f" ({', '.join(map(spelling, fate.accepted))})" if fate.accepted else ""
            refused.setdefault(fate.reason, []).append(f"`--{name}`{accepted}")
    yield "## The other flags of `swift sft`\n"
    yield "`--hub_token` sets `HF_TOKEN`, and `--model_kwargs` the pixel limits. These have no effect, and say so:\n"
    yield table("flags, why", ([", ".join(flags), reason] for reason, flags in unneeded.items()))
    yield "These are refused, except at the values in brackets:\n"
    yield table("flags, why", ([", ".join(flags), reason] for reason, flags in refused.items()))


def page() -> str:
    blocks = [INTRODUCTION]
    for title, group in SHARED.items():
        blocks += [f"## {title}\n", option_table(group, group.model_fields)]
    for command, cls in COMMANDS.items():
        blocks += command_section(command, cls)
    return "\n".join([*blocks, *logs_section(), *swift_section()])


if __name__ == "__main__":
    print(page(), end="")

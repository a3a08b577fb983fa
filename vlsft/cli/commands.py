"""Picking a command by its name. Each is a module, imported only when it runs, so the light ones never load torch."""

from collections.abc import Mapping
from difflib import get_close_matches
from importlib import import_module

from vlsft.errors import UserError


def run_command(prog: str, package: str, commands: Mapping[str, str], argv: list[str]) -> int:
    """`commands` maps the names of modules in `package` to their summaries."""
    if not argv:
        raise UserError(f"no command was given.\n{_usage(prog, commands)}")
    name, *arguments = argv
    if name in ("-h", "--help", "help"):
        print(_usage(prog, commands))
        return 0
    if name not in commands:
        nearest = get_close_matches(name, commands, 1, 0)[0]
        raise UserError(f"{name} is not a command of `{prog}`. The nearest is `{nearest}`.")
    return import_module(f"{package}.{name}").run(arguments)


def _usage(prog: str, commands: Mapping[str, str]) -> str:
    width = max(map(len, commands)) + 2
    listed = "".join(f"  {name:<{width}}{summary}\n" for name, summary in commands.items())
    return f"usage: {prog} COMMAND [OPTIONS]\n\n{listed}\n`{prog} COMMAND --help` lists a command's options."

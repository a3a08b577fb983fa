"""`vlsft data`: look at datasets as training would read them."""

from difflib import get_close_matches
from importlib import import_module

from vlsft.errors import UserError

COMMANDS = {
    "check": "print counts, the action mix, image sizes, token lengths and all problems",
    "show": "write an HTML page of samples, with the answers drawn on the screenshots",
    "export": "write ms-swift chat JSONL",
    "templates": "list the shipped dataset templates, prompts and dialects",
}


def usage() -> str:
    commands = "".join(f"  {name:<11}{summary}\n" for name, summary in COMMANDS.items())
    return f"usage: vlsft data COMMAND [OPTIONS]\n\n{commands}\n`vlsft data COMMAND --help` lists its options."


def run(argv: list[str]) -> int:
    if not argv:
        raise UserError(f"`vlsft data` needs a command.\n{usage()}")
    name, *arguments = argv
    if name in ("-h", "--help"):
        print(usage())
        return 0
    if name not in COMMANDS:
        nearest = get_close_matches(name, COMMANDS, 1, 0)[0]
        raise UserError(f"{name} is not a command of `vlsft data`. The nearest is `{nearest}`.")
    return import_module(f"{__name__}.{name}").run(arguments)

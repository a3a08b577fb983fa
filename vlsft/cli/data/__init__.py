"""`vlsft data`: look at datasets as training would read them."""

from vlsft.cli.commands import run_command

COMMANDS = {
    "check": "print counts, the action mix, image sizes, token lengths and all problems",
    "show": "write an HTML page of samples, with the answers drawn on the screenshots",
    "export": "write ms-swift chat JSONL",
    "templates": "list the shipped dataset templates, prompts and dialects",
}


def run(argv: list[str]) -> int:
    return run_command("vlsft data", __name__, COMMANDS, argv)

"""`vlsft data templates`: the names that --dataset, --prompt and --dialect take."""

from vlsft.data.prompt import load_prompt
from vlsft.data.templates import shipped_templates
from vlsft.data.yaml_files import shipped_files
from vlsft.gui.actions import Action, Kind, Reply
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.options.parser import Parser


def run(argv: list[str]) -> int:
    Parser(prog="vlsft data templates", description="List the shipped templates and dialects.").parse_args(argv)
    tap, scale = Reply((Action(Kind.CLICK, Point(540, 1200)),)), scale_of("pixels", Size(1080, 2400))
    datasets, prompts = shipped_files("datasets"), shipped_files("prompts")
    sections = {
        f"Datasets (--dataset NAME::PATH), in {next(iter(datasets.values())).parent}": {
            name: forms[0].description for name, forms in shipped_templates().items()
        },
        f"Prompts (--prompt NAME), in {next(iter(prompts.values())).parent}": {
            name: load_prompt(name).description for name in prompts
        },
        "Dialects (--dialect NAME), each with a tap": {name: one.write(tap, scale) for name, one in DIALECTS.items()},
    }
    blocks = [
        "\n".join([heading, *(f"  {name:<17} {' '.join(text.split())}" for name, text in entries.items())])
        for heading, entries in sections.items()
    ]
    print("\n\n".join(blocks))
    return 0

"""The README.md of an export: what someone without vlsft must know to prompt the model and read its points."""

import re
from pathlib import Path

import yaml

from vlsft.data.convention import Convention
from vlsft.encoding.files import is_hub_name, read_json
from vlsft.encoding.spec import ModelSpec
from vlsft.gui.actions import Action, Kind, Reply
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.train.checkpoint.manifest import MANIFEST_FILE

_EXAMPLE_SCREEN = Size(1080, 2400)
_FRAMES = {
    "pixels": "pixels of the original screenshot",
    "norm1000": "0 to 1000 across the screenshot's width and height",
    "norm1": "0 to 1 across the screenshot's width and height",
    "resized": "pixels of the screenshot as the processor resizes it",
}


def model_card(spec: ModelSpec, convention: Convention, source: Path, *, recorded: bool, adapter: bool) -> str:
    manifest = read_json(source / MANIFEST_FILE) if recorded else {}
    base = manifest["base"]["name"] if manifest else spec.name
    metadata = {"library_name": "peft" if adapter else "transformers", "pipeline_tag": "image-text-to-text"}
    if is_hub_name(base):
        metadata["base_model"] = base
    frame = convention.frame
    facts = {
        "Base model": f"`{base if is_hub_name(base) else Path(base).name}`",  # a card is shared, so it has no paths
        "Frame": f"`{frame}`: {_FRAMES[frame]}" if frame else "not recorded: points are as the data wrote them",
        "Dialect": f"`{convention.dialect}`" if convention.dialect else "not recorded",
        "Screenshot area": f"{convention.min_pixels:,} to {convention.max_pixels:,} pixels; the processor keeps to it",
        "Stop token ids": ", ".join(map(str, spec.stop_token_ids)),
    }
    if manifest:
        facts["Training"] = f"{manifest['step']:,} steps, {manifest['tokens']:,} tokens"
    sections = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {spec.title}, fine-tuned{' (LoRA adapter)' if adapter else ''}",
        "\n".join(["| | |", "|---|---|", *(f"| {name} | {fact} |" for name, fact in facts.items())]),
        *_example(spec, convention),
        "## Prompt",
    ]
    if convention.system is not None:
        sections += ["The system prompt, where a row brought none of its own:", _fenced(convention.system)]
    if recorded:
        template = yaml.safe_dump(convention.prompt.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        sections += [
            "Chat rows were trained with their own messages. A goal and a history go into this template, "
            "which `vlsft infer` and `vlsft eval` read from `vlsft.json`:",
            _fenced(template),
        ]
    else:
        sections.append("The checkpoint does not record the user's turn.")
    return "\n\n".join(sections) + "\n"


def _example(spec: ModelSpec, convention: Convention) -> list[str]:
    if not (convention.frame and convention.dialect):
        return []
    resize = spec.resize_rule(spec.limits(convention.min_pixels, convention.max_pixels))
    scale, dialect = scale_of(convention.frame, _EXAMPLE_SCREEN, resize), DIALECTS[convention.dialect]
    centre = Point(_EXAMPLE_SCREEN.width / 2, _EXAMPLE_SCREEN.height / 2)
    return [
        "## Replies",
        f"A tap at the centre of a {_EXAMPLE_SCREEN} screenshot is written as:",
        _fenced(dialect.write(Reply((Action(Kind.CLICK, point=centre),)), scale)),
        "`{guide}` in the prompt template stands for:",
        _fenced(dialect.guide(scale)),
    ]


def _fenced(text: str) -> str:
    """A longer fence than any in the text, so that the text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}"

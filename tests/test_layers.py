import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "vlsft"
LAYERS = ["cli", "demo", "train", "evaluate", "model", "batching", "encoding", "data", "gui", "runlog", "options"]
WITHOUT_TORCH = LAYERS[LAYERS.index("encoding") :]


def imports_of(layer):
    for path in sorted((PACKAGE / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    barred = [f"vlsft.{above}." for above in LAYERS[: LAYERS.index(layer)]]
    if layer in WITHOUT_TORCH:
        barred += ["torch.", "transformers.", "deepspeed.", "peft."]
    assert [(path, name) for path, name in imports_of(layer) if f"{name}.".startswith(tuple(barred))] == []

"""From the name of a model to what its config files say, without loading weights."""

from pathlib import Path

from vlsft.encoding.families.base import ModelSpec
from vlsft.encoding.families.qwen2_5_vl import Qwen25VL
from vlsft.encoding.families.qwen3_vl import Qwen3VL
from vlsft.encoding.families.smolvlm import SmolVLM
from vlsft.encoding.files import WEIGHT_FILES, download, find_folder, is_hub_name, read_json
from vlsft.errors import UserError
from vlsft.gui.geometry import Size

__all__ = ["FAMILIES", "ModelSpec", "read_spec"]

FAMILIES: dict[str, type[ModelSpec]] = {family.model_type: family for family in (Qwen25VL, Qwen3VL, SmolVLM)}


def read_spec(model: str, revision: str | None = None) -> ModelSpec:
    """`model` is a folder or a hub name. An adapter leads to its base, and is kept as `spec.adapter`."""
    folder = find_folder(model, revision)
    adapter_config = read_json(folder / "adapter_config.json")
    if not adapter_config or (folder / "config.json").exists():
        return _read_folder(model, folder, None)
    if is_hub_name(model):
        download(model, folder.name, WEIGHT_FILES)
    base = adapter_config.get("base_model_name_or_path")
    try:
        if not isinstance(base, str) or not base:
            raise UserError("adapter_config.json names none")
        return _read_folder(base, find_folder(base, adapter_config.get("revision")), folder)
    except UserError as error:
        raise UserError(
            f"the base model of the adapter {model} cannot be opened: {error}. "
            f"Name both, as --model BASE --adapters {model}"
        ) from None


def _read_folder(model: str, folder: Path, adapter: Path | None) -> ModelSpec:
    path = folder / "config.json"
    if not path.exists():
        inside = [found for found in folder.glob("checkpoint-*") if found.is_dir()]
        hint = (
            f". Name a checkpoint in it, such as {max(inside, key=lambda found: found.stat().st_mtime)}"
            if inside
            else ""
        )
        raise UserError(f"{model} is no model folder: it has no config.json{hint}")
    config = read_json(path)
    family = FAMILIES.get(str(config.get("model_type")))
    if family is None:
        known = ", ".join(f"{family.title} as {name}" for name, family in FAMILIES.items())
        raise UserError(f"{model} has the model type {config.get('model_type')!r}, and vlsft knows only {known}")
    try:
        spec = family(model if is_hub_name(model) else str(folder), folder, config, adapter)
        spec.image_layout(spec.resize_rule(spec.own_limits)(Size(640, 480)))  # reads the settings that rows need
    except KeyError as error:
        raise UserError(f"the config files in {folder} lack the setting {error}") from None
    except (TypeError, AttributeError, ArithmeticError) as error:
        raise UserError(f"the config files in {folder} hold a setting of the wrong kind: {error}") from None
    return spec

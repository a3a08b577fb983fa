"""The small files of a model folder: finding them, on disk or on the hub, reading and writing them."""

import json
import re
from pathlib import Path
from typing import Any

from vlsft.errors import UserError

PROCESSOR_FILES = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vocab.json",
)
SMALL_FILES = (*PROCESSOR_FILES, "config.json", "generation_config.json", "vlsft.json", "adapter_config.json")
WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json", "adapter_model.safetensors")

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """The object in the file, or an empty one where there is no such file."""
    if not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object")
    return content


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def is_hub_name(model: str) -> bool:
    """True for OWNER/NAME, unless OWNER is a folder here: a mistyped path must not reach the network."""
    return bool(_HUB_NAME.fullmatch(model)) and not Path(model).parent.is_dir()


def find_folder(model: str, revision: str | None = None) -> Path:
    """The folder that `model` names. Of a hub model, only the small files are fetched."""
    if is_hub_name(model):
        return download(model, revision, SMALL_FILES)
    folder = Path(model).expanduser()
    if not folder.is_dir() and _HUB_NAME.fullmatch(model):
        raise UserError(f"the folder {folder.parent} holds no model {folder.name}. For a hub model, run elsewhere")
    if not folder.is_dir():
        raise UserError(f"the model {model} is neither a folder nor a hub name such as Qwen/Qwen2.5-VL-3B-Instruct")
    return folder.resolve()


def download(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import constants, snapshot_download

    offline = constants.HF_HUB_OFFLINE  # asked for a commit, version 1 of the client would try the network anyway
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns), local_files_only=offline))
    except Exception as error:  # the hub client's own, its HTTP library's and the disk's share no base class
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} is no folder here, and could not be fetched from the hub: {cause}") from None

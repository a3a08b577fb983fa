"""Templates that people write in YAML, and errors that point at the line."""

import difflib
import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from vlsft.errors import UserError

MAX_BYTES = 2**20
MAX_VALUES = 50_000  # once aliases are expanded
MAX_DEPTH = 16

_Keys = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name."""
    names = list(known)
    folded = {name.casefold(): name for name in names}
    if nearest := difflib.get_close_matches(word[:100].casefold(), folded, n=1, cutoff=0.7):
        return f"did you mean {str(folded[nearest[0]])!r}?"
    return f"the choices are {', '.join(names[:40])}"


def mistake(key: str, message: str) -> PydanticCustomError:
    """For a check of a whole section to blame one of its keys."""
    return PydanticCustomError("mistake", "{message}", {"key": key, "message": message})


class Section(BaseModel):
    """A YAML mapping. Where `short_for` is set, anything else stands for the value of that key."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    short_for: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {cls.short_for: given} if cls.short_for else given
        for key in given:
            if key not in cls.model_fields:
                raise mistake(key, f"unknown key; {suggest(key, cls.model_fields)}")
        return given


def shipped_files(folder: str) -> dict[str, Path]:
    root = Path(str(files("vlsft"))) / "data_templates" / folder
    return {path.stem: path for path in sorted(root.glob("*.yaml"))}


def find_file(name_or_path: str | Path, folder: str, what: str) -> Path:
    shipped, path = shipped_files(folder), Path(name_or_path).expanduser()
    if name_or_path in shipped:
        return shipped[str(name_or_path)]
    if path.suffix.lower() in (".yaml", ".yml") or path.is_file():
        return path
    raise UserError(f"{str(name_or_path)!r} is neither a YAML file nor a {what}: {suggest(str(name_or_path), shipped)}")


def read_documents(path: Path, model: type[_Model], **defaults: Any) -> list[_Model]:
    """Every scalar is read as text and typed by `model`, so an action named `on` or `4` keeps its name."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a template.")
        nodes = list(yaml.compose_all(path.read_text(encoding="utf-8-sig"), yaml.BaseLoader))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} deep.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{path}, line {line}: broken YAML ({error.problem}). Indent with spaces, and put quotes around a value "
            "that holds brackets, braces or a colon."
        ) from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML: {error}") from None
    if not (documents := [_validate(path, node, model, defaults) for node in nodes if node.value]):
        raise UserError(f"{path} is empty.")
    return documents


def _validate(path: Path, node: yaml.Node, model: type[_Model], defaults: dict[str, Any]) -> _Model:
    lines: dict[_Keys, int] = {(): node.start_mark.line + 1}
    given = _plain(path, node, (), lines)
    if not isinstance(given, dict):
        raise UserError(f"{path}, line {lines[()]}: a template is made of `key: value` lines.")
    try:
        return model.model_validate(defaults | given)
    except ValidationError as error:
        raise UserError("\n".join(_explain(path, found, lines) for found in error.errors())) from None


def _plain(path: Path, node: yaml.Node, keys: _Keys, lines: dict[_Keys, int]) -> Any:
    if len(keys) > MAX_DEPTH or len(lines) > MAX_VALUES:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} deep, or has over {MAX_VALUES} values.")
    if isinstance(node, yaml.ScalarNode):
        return node.value
    is_list = isinstance(node, yaml.SequenceNode)
    values: dict[str | int, Any] = {}
    for index, item in enumerate(node.value):
        head, value = (item, item) if is_list else item
        key, line = index if is_list else str(head.value), head.start_mark.line + 1
        if key in values:
            raise UserError(f"{path}, line {line}: {key!r} is given twice.")
        lines[(*keys, key)] = line
        values[key] = _plain(path, value, (*keys, key), lines)
    return list(values.values()) if is_list else values


def _explain(path: Path, error: ErrorDetails, lines: dict[_Keys, int]) -> str:
    context, message = error.get("ctx", {}), error["msg"].removeprefix("Value error, ")
    keys = (*error["loc"], context["key"]) if "key" in context else error["loc"]
    if error["type"] == "missing":
        message = "this key is required"
    elif error["type"] == "string_type":
        message = "it must be text, in quotes if it starts with a brace or a bracket"
    elif error["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", context["expected"])
        message = f"{error['input']!r} is unknown; {suggest(str(error['input']), choices)}"
    written: _Keys = ()
    for key in keys:  # validation adds levels that the file leaves out, such as a list around one action
        if (*written, key) in lines:
            written = (*written, key)
    return f"{path}, line {lines[written]}: {'.'.join(key for key in keys if isinstance(key, str))}: {message}"

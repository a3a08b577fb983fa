"""The paths that a template gives: JMESPath, with plain keys looked up directly."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter
from pydantic import PlainValidator

from vlsft.data.templates.hooks import Hooks
from vlsft.data.yaml_files import suggest

_Value = TypeVar("_Value")
_KEY = re.compile(r"[^][.{}()|&!=<>*@?,:'\"`]+")  # no operator; JMESPath itself would want `Tap X` in quotes
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Expression:
    """A key, a number, JMESPath, or a list of these."""

    def __init__(self, written: Any) -> None:
        self.tree = _parse(written)
        self.written = written if isinstance(written, str) else f"[{', '.join(written)}]"
        self.key: str | None = self.tree["value"] if self.tree["type"] == "field" else None
        self.keys = [node["value"] for node in _nodes(self.tree) if node["type"] == "field"]
        for node in _nodes(self.tree):
            if node["type"] == "function_expression" and (name := node["value"]) not in Hooks.FUNCTION_TABLE:
                raise ValueError(f"{name}() is no function; {suggest(name, Hooks.FUNCTION_TABLE)}")


def _parse(written: Any) -> dict[str, Any]:
    if isinstance(written, list) and all(isinstance(part, str) for part in written):
        return {"type": "multi_select_list", "children": list(map(_parse, written))}
    if not isinstance(written, str) or not written.strip():
        raise ValueError("it must be a key, a JMESPath expression or a list of them, in quotes if it starts with {")
    if _NUMBER.fullmatch(written):
        return {"type": "literal", "value": float(written), "children": []}
    if _KEY.fullmatch(written):
        return {"type": "field", "value": written, "children": []}
    try:
        return jmespath.compile(written).parsed
    except (JMESPathError, RecursionError) as error:
        hint = "A key with punctuation takes two kinds of quotes, as in '\"Step no.\"'"
        raise ValueError(f"it is not JMESPath. {hint}. {error}") from None


def _nodes(tree: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield tree
    for child in tree["children"]:
        if isinstance(child, dict):
            yield from _nodes(child)


Where = Annotated[Expression, PlainValidator(Expression)]


class Lookup:
    """Evaluates paths on the records of one file."""

    def __init__(self, file: str | Path, is_file: Callable[[str], bool] = os.path.isfile) -> None:
        self._visit = TreeInterpreter(jmespath.Options(custom_functions=Hooks(file, is_file))).visit

    def __call__(self, where: Expression | None, scope: dict[str, Any]) -> Any:
        if where is None:
            return None
        if where.key is not None:
            return scope.get(where.key)
        try:
            return self._visit(where.tree, scope)
        except (ValueError, TypeError) as error:
            raise ValueError(f"`{where.written}`: {str(error)[:300]}") from None

    def get(self, where: Expression | None, scope: dict[str, Any], convert: Callable[[Any], _Value]) -> _Value | None:
        if where is None or (value := self(where, scope)) is None:
            return None
        try:
            return convert(value)
        except ValueError as error:
            raise ValueError(f"`{where.written}`: {error}") from None

    def need(
        self, what: str, where: Expression, scope: dict[str, Any], convert: Callable[[Any], _Value | None]
    ) -> _Value:
        if (value := self.get(where, scope, convert)) is None:
            raise absent(what, where, scope)
        return value


def absent(what: str, where: Expression, scope: dict[str, Any]) -> ValueError:
    unknown = where.keys and where.keys[0] not in scope
    hint = f": there is no key {where.keys[0]!r}; {suggest(where.keys[0], map(str, scope))}" if unknown else ""
    return ValueError(f"no {what} at `{where.written}`{hint}")

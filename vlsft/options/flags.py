"""The argparse parser of an options class. It only collects text: pydantic gives the values their types."""

import argparse
import inspect
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from vlsft.options.base import Options
from vlsft.options.foreign import spelling
from vlsft.options.parser import Parser

# A repeated flag keeps its last value, except that no dataset is ever dropped.
ACCUMULATING = ("dataset", "val_dataset")
POSITIONAL_PREFIX = "positional "


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif origin in (Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    elif annotation is not type(None):
        yield annotation


def takes_many(field: FieldInfo) -> bool:
    return any(get_origin(kind) in (list, tuple) for kind in _alternatives(field.annotation))


def value_hint(annotation: Any) -> str:
    """What follows the flag, for help and docs."""
    hints: list[str] = []
    for kind in _alternatives(annotation):
        origin = get_origin(kind)
        if origin is Literal:
            hints += map(str, get_args(kind))
        elif origin in (list, tuple):
            hints.append(value_hint(get_args(kind)[0]))
        else:
            hints.append({bool: "true|false", int: "N", float: "X", dict: "JSON"}.get(origin or kind, "TEXT"))
    return "|".join(hints)


def default_text(field: FieldInfo) -> str:
    """Empty where there is no default, or where it is computed and the description tells how."""
    if field.is_required() or field.default_factory or field.default in (None, {}):
        return ""
    return spelling(field.default)


def build_parser(cls: type[Options], prog: str) -> Parser:
    parser = Parser(prog=prog, description=inspect.cleandoc(cls.__doc__ or ""), argument_default=argparse.SUPPRESS)
    positionals = [name.upper() for name in cls.positionals] or ["[CONFIG.yaml]"]
    parser.usage = " ".join([prog, *positionals, "[--OPTION VALUE ...]"])
    parser.add_argument("--config", metavar="FILE", help="A YAML or JSON file of options. Flags override it.")
    for name in cls.positionals:
        parser.add_argument(
            POSITIONAL_PREFIX + name,
            nargs="*" if takes_many(cls.model_fields[name]) else "?",
            default=None,
            help=argparse.SUPPRESS,
        )
    for name, field in cls.model_fields.items():
        _add_field(parser, name, field, [alias for alias, target in cls.aliases.items() if target == name])
    for name in cls.foreign_flags:
        if name not in cls.model_fields:
            parser.add_argument(f"--{name}", nargs="*", help=argparse.SUPPRESS)
    if "max_pixels" in cls.model_fields:
        parser.add_argument("--model_kwargs", metavar="JSON", help='Pixel limits, as in {"max_pixels": 200704}.')
    return parser


def _add_field(parser: Parser, name: str, field: FieldInfo, aliases: list[str]) -> None:
    default = default_text(field)
    description = f"{field.description or ''} Default: {default}." if default else field.description or ""
    shape: dict[str, Any] = {}
    if bool in _alternatives(field.annotation):
        shape = {"nargs": "?", "const": True}
        if field.default is True:
            parser.add_argument(f"--no_{name}", dest=name, action="store_false", help=argparse.SUPPRESS)
    elif takes_many(field):
        shape = {"nargs": "+", "action": "extend" if name in ACCUMULATING else "store"}
    names = [f"--{spelled}" for spelled in (name, *aliases)]
    parser.add_argument(*names, metavar=value_hint(field.annotation), help=description.replace("%", "%%"), **shape)

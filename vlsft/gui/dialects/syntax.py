"""Reads and writes calls with literal arguments.

Python's own parser will not do: models and datasets leave `<|box_start|>(1,2)<|box_end|>` unquoted and
apostrophes unescaped, and write verbs without brackets.
"""

import re
from typing import Any

from vlsft.gui.arguments import Call, ParseError, excerpt
from vlsft.gui.calls import is_verb

MAX_NESTING = 16

_ESCAPES = {"\\": "\\", "\n": "n", "\r": "r", "\t": "t"}
_UNESCAPES = {letter: character for character, letter in _ESCAPES.items()} | {mark: mark for mark in "'\"[]"}
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)", re.DOTALL)

_SPACE = re.compile(r"\s*+")
_BETWEEN_CALLS = re.compile(r"(?:[\s;]++|(?:#|import |```)[^\n]*+)*+")
_HEAD = re.compile(r"([A-Za-z_][\w.]*+) ?\(")
_BARE_VERB = re.compile(r"([A-Za-z_]++)\.?(?=[ \t\r]*+(?:[\n;<]|\Z))")
_NAME = re.compile(r"([A-Za-z_]\w*+)\s*+=")
_STRING = re.compile(r"""('''|\"\"\"|'|")((?:\\.|(?!\1)[^\\])*+)\1""", re.DOTALL)
_TAGGED = re.compile(r"<\|?\w++\|?>([^<]*+)<[|/]\w++\|?>")
_NUMBER = re.compile(r"[-+]?(?:\d{1,18}(?!\d)(\.\d*+)?|(\.\d++))([eE][-+]?\d{1,3})?")
_WORD = re.compile(r"[A-Za-z_]\w*+")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LAST_TEXT = re.compile(r"\b(?:text|content|message)='")


def escape(text: str, marks: str) -> str:
    """Keeps `text` on one line, with a backslash before each of `marks`."""

    def escaped(found: re.Match[str]) -> str:
        character = found[0]
        return "\\" + (character if character in marks else _ESCAPES.get(character, f"u{ord(character):04x}"))

    return re.sub(rf"[\\\x00-\x1f\x85\u2028\u2029{re.escape(marks)}]", escaped, text)


def unescape(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _UNESCAPES.get(found[1], found[0])

    return _ESCAPE.sub(character, text)


def literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + escape(value, "'") + "'"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return str(value)


def write_call(verb: str, *positional: Any, **named: Any) -> str:
    """Arguments that are None are left out."""
    keywords = [f"{name}={literal(value)}" for name, value in named.items() if value is not None]
    return f"{verb}({', '.join([*map(literal, positional), *keywords])})"


def read_calls(text: str) -> tuple[list[Call], str]:
    """The calls that `text` starts with, and what follows them."""
    try:
        return _Reader(text).calls()
    except ParseError:
        opened = _LAST_TEXT.search(text)
        if not opened or not text.endswith("')") or opened.end() > len(text) - 2:
            raise
        return _Reader(text[: opened.end()] + escape(text[opened.end() : -2], "'") + "')").calls()


def read_literal(text: str, start: int) -> tuple[Any, int]:
    """The Python literal at `start`, and where it ends."""
    reader = _Reader(text, start)
    return reader.value(0), reader.at


class _Reader:
    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def skip(self, mark: str) -> bool:
        self.take(_SPACE)
        found = self.text.startswith(mark, self.at)
        self.at += found
        return found

    def stuck(self) -> ParseError:
        rest = self.text[self.at :]
        return ParseError(f"cannot read the action at {excerpt(rest)}" if rest else "the action is cut off")

    def calls(self) -> tuple[list[Call], str]:
        calls: list[Call] = []
        while self.take(_BETWEEN_CALLS):
            if head := self.take(_HEAD):
                if calls and head[0].endswith(" (") and not is_verb(head[1]):  # a remark, such as "Done (I hope)"
                    break
                calls.append(Call(head[1], *self.items(")", 0)))
            elif (bare := _BARE_VERB.match(self.text, self.at)) and is_verb(bare[1]):
                self.at = bare.end()
                calls.append(Call(bare[1]))
            else:
                break
        if not calls:
            raise ParseError("the reply holds no action")
        return calls, self.text[self.at :]

    def items(self, closer: str, depth: int) -> tuple[dict[str, Any], list[Any]]:
        if depth > MAX_NESTING:
            raise ParseError(f"brackets are nested more than {MAX_NESTING} deep")
        named, positional = {}, []
        while not self.skip(closer):
            if name := self.take(_NAME):
                named[name[1]] = self.value(depth)
            else:
                value = self.value(depth)
                if closer == "}" and isinstance(value, str) and self.skip(":"):
                    named[value] = self.value(depth)
                else:
                    positional.append(value)
            if not self.skip(",") and not self.text.startswith(closer, self.at):
                raise self.stuck()
        return named, positional

    def value(self, depth: int) -> Any:
        for opener, closer in _CLOSERS.items():
            if self.skip(opener):
                named, positional = self.items(closer, depth + 1)
                return named or positional
        if string := self.take(_STRING):
            return unescape(string[2])
        if tagged := self.take(_TAGGED):
            return [tagged[1]]
        if number := self.take(_NUMBER):
            return float(number[0]) if any(number.groups()) else int(number[0])
        if word := self.take(_WORD):
            return None if word[0] in ("None", "null") else word[0]
        raise self.stuck()

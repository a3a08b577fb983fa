"""OS-Atlas: a verb in capitals, then `[text]` and `<point>[[x,y]]</point>`, one action a line."""

import re
from typing import Any

from vlsft.gui.actions import Action, Kind
from vlsft.gui.actions_json import tidy
from vlsft.gui.arguments import Call, ParseError, excerpt
from vlsft.gui.calls import is_verb
from vlsft.gui.dialects.base import Dialect, needs_direction_word
from vlsft.gui.dialects.syntax import escape, literal, read_literal, unescape
from vlsft.gui.frames import Scale

_HEADING = re.compile(r"^ {0,8}actions?:", re.IGNORECASE | re.MULTILINE)
_VERB = re.compile(r"[A-Z][A-Z0-9_]*+(?![\w(])")
_POINT = re.compile(r" *+(?:<point>([^<]*+)</point>|(\[\[[^\[\]]*+\]\]))")
_LAST_POINT = re.compile(r" <point>([-\d\[\]., ]*+)</point>\Z")
_AMOUNT = re.compile(r" ([\d.e+-]++)\Z")

_VERBS = {
    Kind.DOUBLE_CLICK: "DOUBLECLICK",
    Kind.TRIPLE_CLICK: "TRIPLECLICK",
    Kind.RIGHT_CLICK: "RIGHTCLICK",
    Kind.MIDDLE_CLICK: "MIDDLECLICK",
    Kind.MOVE: "MOVETO",
    Kind.KEY: "HOTKEY",
    Kind.FINISHED: "COMPLETE",
}
_TEXT_FIRST = ("TYPE", "SELECT", "ANSWER", "OPEN_APP", "COMPLETE", "IMPOSSIBLE")


class OsAtlas(Dialect):
    name = "os_atlas"
    mark = re.compile(r"(?m:^ {0,8}[aA]ctions:)|\A\s*+[A-Z][A-Z_]{2}|\A<\|(?:object_ref|box)_start\|>")
    thought_form = "thoughts:\n{}\n"
    opening = "actions:\n"

    def read(self, text: str) -> tuple[str, list[Call]]:
        headings = list(_HEADING.finditer(text))
        start, end = headings[-1].span() if headings else (0, 0)
        return text[:start], [_call(line.strip()) for line in text[end:].split("\n") if line.strip()]

    def spell(self, action: Action, scale: Scale) -> str:
        words = [f"PRESS_{action.button.upper()}" if action.button else _VERBS.get(action.kind, action.kind.upper())]
        if action.text is not None:
            words.append(f"[{escape(action.text, '[]')}]")
        if action.keys and all(re.fullmatch("[a-z0-9]+", key) for key in action.keys):
            words.append(f"[{'_'.join(action.keys).upper()}]")
        elif action.keys:
            words.append(literal(list(action.keys)))
        words += ["<point>[[{},{}]]</point>".format(*scale.write(at)) for at in (action.point, action.end) if at]
        if action.direction and needs_direction_word(action, scale):
            words.append(f"[{action.direction.opposite.upper()}]")
        if action.amount is not None:
            words.append(str(tidy(action.amount)))
        return " ".join(words)


def _call(line: str) -> Call:
    found = _VERB.match(line)
    if not found:
        raise ParseError(f"expected a verb in capitals at {excerpt(line)}")
    verb, at = found[0], found.end()
    if verb.startswith("PRESS_") and not is_verb(verb):
        return Call("key", {"keys": [verb.removeprefix("PRESS_").lower()]})
    points = []
    while (point := _POINT.match(line, at)) and not (point[2] and verb in _TEXT_FIRST):
        points.append(point[1] or point[2])
        at = point.end()
    rest = line[at:]
    named: dict[str, Any] = {}
    if amount := _AMOUNT.search(rest):
        named["amount"], rest = amount[1], rest[: amount.start()]
    if last := _LAST_POINT.search(rest):
        points.append(last[1])
        rest = rest[: last.start()]
    named |= dict(zip(("point", "end"), points, strict=False))
    rest = rest.strip()
    if not rest:
        return Call(verb, named)
    if not (rest.startswith("[") and rest.endswith("]")):
        raise ParseError(f"expected [text] or a point after {verb[:40]}, not {excerpt(rest)}")
    if verb == "HOTKEY":
        quoted = rest.startswith(("['", '["'))
        return Call(verb, {"keys": read_literal(rest, 0)[0] if quoted else re.findall(r"[^_+\s]+", rest[1:-1].lower())})
    return Call(verb, named, [unescape(rest[1:-1])])

"""Tells points from other numbers.

Runs of numbers are found first. What stands just before a run then says whether it is a point: a key, a tag, a
pointing verb, or nothing at all. Typed text is never looked at.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

LOOK_BACK = 80  # characters before a run that can mark it


class Place(NamedTuple):
    numbers: tuple[float, float]
    x_span: tuple[int, int]
    y_span: tuple[int, int]
    is_size: bool = False  # a width and height, which scale like a point


class Scan(NamedTuple):
    marked: tuple[Place, ...]
    unmarked: tuple[Place, ...]


def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})\Z", re.IGNORECASE)


NUMBER = r"-?(?:\d{1,9}+(?:\.\d++)?+|\.\d++)(?:e-\d\d?)?+(?!\d)"
_NUMBER = re.compile(NUMBER)
_LIST = rf"""{NUMBER}(?:(?:["']?\s*+,\s*+["']?| ++){NUMBER})++"""
_JOINT = r"""["']?\s*+[\])]++\s*+(?:,|to|->|\u2192|and)?\s*+[\[(]++\s*+["']?"""
_RUN = re.compile(rf"(?=[-.\d])(?<![\w.]){_LIST}(?:{_JOINT}{_LIST})*+")

_AXIS = r"(?:[a-z]{1,12}_)?[xy](?:\d|_?m(?:in|ax))?|(?:start|end|from|to)[XY]|[XY]\d?|left|top|right|bottom"
_AXIS += "|width|height|w|h"
_NAMED = rf"""\b({_AXIS})\\?["']?\s{{0,4}}[=:]\s{{0,4}}\\?["']?({NUMBER})"""
_NAMED_NUMBER = re.compile(_NAMED)
_NAMED_RUN = re.compile(rf"""{_NAMED}(?:[\s,"'\\]{{1,40}}+{_NAMED})++""")
_HAS_NAMED = re.compile(r"""[=:]\s{0,4}\\?["']?-?\.?\d""")
_SIDES = {"left": "x<", "top": "y<", "right": "x>", "bottom": "y>", "width": "x*", "height": "y*", "w": "x*", "h": "y*"}

# A call's argument may hold unescaped apostrophes: it then ends at the quote before a comma or a bracket.
_ARGUMENT = r"(?<=[=(])'(?:[^'\\\n]|\\.|(?<![=(])'(?!\s*+[,)]))*+'(?=\s*+[,)])"
_STRING = rf"""(?:"(?:[^"\\]|\\.)*+"|{_ARGUMENT}|'(?:[^'\\\n]|\\.)*+')"""
_TEXT_KEY = r"(?:\w{1,12}_)?(?:text|content|message|value|answer|label|name|keys?|query)"
TYPED_TEXT = re.compile(
    rf"""\b{_TEXT_KEY}(?:["']\s*+:|\s?=)\s*+(?:{_STRING}|\[(?:\s*+{_STRING},?)++\])"""
    rf"""|\b(?i:type|write|typewrite|input|input_text|answer|open_app|finished)(?:\(\s*+|:? ){_STRING}"""
    r"|\b(?:TYPE|SELECT|ANSWER|OPEN_APP|COMPLETE|IMPOSSIBLE|HOTKEY) \[(?:[^\[\]\\\n]|\\.|\[[^\[\]\n]*+\])*+\]"
)

_OPEN = r"""[\s(\["'\\]*+"""
_WORD_START = r"(?:(?<![a-z])|(?-i:(?=[A-Z][a-z])))"  # also inside snake_case and camelCase
_POINT_WORD = r"(?:coord(?:inate)?s?|points?|b?box(?:es)?|bounds)"
_PLACE_WORD = (
    r"(?:pos|position|location|loc|cent(?:er|re)|start|end|from|to|target|touch|lift|click|tap|rect|element|xy|yx)"
)
_TAP = r"(?:(?:left|right|middle|double|triple|long)[ _-]?)?(?:click|tap|touch)(?:e?d|ped|p?ing|s)?"
_TAP += r"|long[ _-]?press(?:ed)?|hover|mouse_?(?:move|down|up)|move_?(?:to|mouse)|(?:left|right)_(?:single|double)"
_STROKE = r"swip(?:e|ed|ing)|drag(?:ged|_?to)?|scroll(?:ed)?|left_click_drag|slide"
POINTING_VERB = f"{_TAP}|{_STROKE}"

_KEYED = _ending(
    rf"""{_WORD_START}(?:{_POINT_WORD}|{_PLACE_WORD})(?:_?\d|_2d|_norm)?(?:\\?["']\s*+:|\s?=){_OPEN}"""
    rf"|<\|?(?:box|bbox|point|points|quad|click|loc|coordinate)(?:_start\|)?>{_OPEN}"
)
_Y_FIRST = _ending(rf"""(?:yx\w{{0,8}}|(?<!b)box_2d)\\?["']?\s*+[:=]{_OPEN}""")
_Y_FIRST_KEY = _ending(rf"""\byx_\w{{1,8}}["']\s*+:{_OPEN}""")
_CALLED = _ending(
    rf"{_WORD_START}(?:(?P<stroke>{_STROKE})|{_TAP}|点击|move|press|point|type|select|select_option|hscroll)"
    rf"(?:_at)?\({_OPEN}|\binput (?:tap|(?P<adb_stroke>swipe)) "
)
_POINTED = _ending(
    rf"\b(?:{POINTING_VERB}|move)(?: (?:up|down|left|right))?(?: (?:on|at|from|to))?"
    rf"(?: (?:the )?(?:screen )?(?:{_POINT_WORD}|position|location))?:?\s?{_OPEN}"
    rf"|\b(?:{_TAP}) [^.()\[\]\n]{{1,50}} at {_OPEN}"
)
# These words also introduce a latitude and longitude, so the numbers must look like a screen's.
_PLACED = _ending(
    rf"\b(?:is|are|located|positioned|cent(?:e?red)) at (?:position |point )?{_OPEN}"
    rf"|\b(?:coordinates?|bounding box|bbox)(?: (?:of|for) [^.()\[\]\n]{{1,40}})?(?: is| are)?:?{_OPEN}"
    rf"|\b(?:{_POINT_WORD}|position|action|answer|step ?\d+):{_OPEN}"
)
_STARTS_ALONE = _ending(r"(?:(?<![^\n])(?:[-*] |\d+[.)] )?|<answer>|</think>)[ \t(\[]*+")
_ENDS_ALONE = re.compile(r"[ \t)\]]*+\.?[ \t\r]*+(?:\n|\Z|</answer>|<\|im_end\|>)")
_CLOSED = re.compile(r"\s*+[)\]]")
_IN_STRUCTURE = _ending(r"""["']|\w\((?:[^()]*,)?\s*+|<\w+ (?:[^<>]* )?""")
_ON_A_SCREEN = re.compile(r"\d{1,5}(?:\.\d\d?)?|0?\.\d+|1\.0+")
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+")


@lru_cache(maxsize=64)  # rows repeat their system prompt, and each text is searched before it is rewritten
def scan(text: str) -> Scan:
    runs = list(_RUN.finditer(text))
    named_runs = list(_NAMED_RUN.finditer(text)) if _HAS_NAMED.search(text) else []
    if not runs and not named_runs:
        return Scan((), ())
    typed_edges = [edge for typed in TYPED_TEXT.finditer(text) for edge in typed.span()]
    marked: list[Place] = []
    unmarked: list[Place] = []
    for run in named_runs:
        if bisect_right(typed_edges, run.start()) % 2 == 0 and _names_a_point(run):
            marked += _by_name(run)
    taken = {span for place in marked for span in (place.x_span, place.y_span)}
    for run in runs:
        numbers = list(_NUMBER.finditer(text, *run.span()))
        if bisect_right(typed_edges, run.start()) % 2 or taken.intersection(number.span() for number in numbers):
            continue
        if places := _marked(run, numbers):
            marked += places
        elif _could_be_points(numbers) and (_is_bracketed(run) or run[0] == text.strip()):
            unmarked += _pairs(numbers)
    # A thought that repeats the action's own point must move with it.
    known = {place.numbers for place in marked}
    marked += [place for place in unmarked if place.numbers in known]
    marked.sort(key=lambda place: place.x_span)
    return Scan(tuple(marked), tuple(place for place in unmarked if place.numbers not in known))


def _before(pattern: re.Pattern[str], run: re.Match[str]) -> re.Match[str] | None:
    return pattern.search(run.string, max(0, run.start() - LOOK_BACK), run.start())


def _marked(run: re.Match[str], numbers: list[re.Match[str]]) -> list[Place]:
    if _before(_KEYED, run) or _before(_Y_FIRST_KEY, run):
        if len(numbers) % 2:
            return []
        y_first = _before(_Y_FIRST, run)
        return _pairs([numbers[at ^ 1] for at in range(len(numbers))] if y_first else numbers)
    if call := _before(_CALLED, run):
        return _pairs(_arguments(call, numbers))
    if not _could_be_points(numbers):
        return []
    said = _before(_POINTED, run) or (_before(_PLACED, run) and all(_ON_A_SCREEN.fullmatch(n[0]) for n in numbers))
    alone = _ENDS_ALONE.match(run.string, run.end())
    if _is_bracketed(run):
        return _pairs(numbers) if said or (alone and _before(_STARTS_ALONE, run)) else []
    whole = run.start() < LOOK_BACK and run.string[: run.start()].strip() in ("", "<answer>")
    return _pairs(numbers) if alone and (whole or said) and not _THOUSANDS.fullmatch(run[0]) else []


def _arguments(call: re.Match[str], numbers: list[re.Match[str]]) -> list[re.Match[str]]:
    """Those of a call's leading numbers that are coordinates, and not counts or times."""
    if "scroll" in call[0].lower() and len(numbers) == 3:
        return numbers[1:]
    if call.string.endswith("pyautogui.", 0, call.start()):
        return numbers[:2]
    is_stroke = call["stroke"] or call["adb_stroke"]
    return numbers[:4] if len(numbers) == 4 or (is_stroke and len(numbers) > 4) else numbers[:2]


def _is_bracketed(run: re.Match[str]) -> bool:
    opened = run.string[max(0, run.start() - LOOK_BACK) : run.start()].rstrip().endswith(("(", "["))
    return opened and bool(_CLOSED.match(run.string, run.end()))


def _could_be_points(numbers: list[re.Match[str]]) -> bool:
    """No coordinate is written like a phone number's 0199."""
    return len(numbers) % 2 == 0 and not any(re.match(r"0\d", number[0]) for number in numbers)


def _pairs(numbers: list[re.Match[str]]) -> list[Place]:
    return [
        Place((_value(x[0]), _value(y[0])), x.span(), y.span())
        for x, y in zip(numbers[::2], numbers[1::2], strict=False)
    ]


def _value(number: str) -> float:
    return int(number) if number.lstrip("-").isdigit() else float(number)


def _names_a_point(run: re.Match[str]) -> bool:
    """`x=3, y=4` is a point in a call, in JSON or in a tag, and may be algebra elsewhere."""
    if _before(_IN_STRUCTURE, run) or _before(_POINTED, run) or _before(_PLACED, run):
        return True
    return bool(_before(_STARTS_ALONE, run) and _ENDS_ALONE.match(run.string, run.end()))


def _by_name(run: re.Match[str]) -> Iterator[Place]:
    """Pairs `x1` with `y1`, `left` with `top`, and so on, in whatever order they stand."""
    waiting: dict[str, re.Match[str]] = {}
    places = []
    for named in _NAMED_NUMBER.finditer(run.string, *run.span()):
        name = _SIDES.get(named[1], named[1].lower())
        axis = max(name.rfind("y"), name.replace("max", "___").rfind("x"))
        partner = name[:axis] + ("x" if name[axis] == "y" else "y") + name[axis + 1 :]
        if other := waiting.pop(partner, None):
            x, y = (other, named) if name[axis] == "y" else (named, other)
            places.append(Place((_value(x[2]), _value(y[2])), x.span(2), y.span(2), name.endswith("*")))
        else:
            waiting[name] = named
    if not all(place.is_size for place in places):
        yield from places

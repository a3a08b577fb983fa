"""What a step does, read through its template's action table or dialect."""

import re
from dataclasses import replace
from typing import Any

from vlsft.data.templates import values
from vlsft.data.templates.paths import Expression, Lookup, absent
from vlsft.data.templates.schema import AT_BOX, ActionRule, Boxes, Template
from vlsft.data.templates.screen import SWIPE_OVERSHOOT, Screen
from vlsft.data.yaml_files import suggest
from vlsft.gui.actions import Action, Button, Direction, Kind, Target
from vlsft.gui.calls import POINTING
from vlsft.gui.dialects import DIALECTS, ParseError
from vlsft.gui.geometry import Box, Point
from vlsft.gui.scoring.matching import share_distance

_Scope = dict[str, Any]
_CLICK = ActionRule(do="click")


class TargetReader:
    def __init__(self, template: Template, lookup: Lookup) -> None:
        self._template, self._lookup = template, lookup
        self._folded = {name.casefold(): rules for name, rules in template.actions.items()}
        self._groups: dict[tuple[str | None, ...], dict[str, str]] = {}

    def read(self, scope: _Scope, screen: Screen) -> tuple[Target, str | None]:
        """The target, and the thought if the action's own text has one. Raises ValueError with the cause."""
        alternatives = []
        for other in self._lookup.get(self._template.alternatives, scope, values.items) or ():
            alternatives.append(self._target(scope | as_object(other), screen, ())[0])
        return self._target(scope, screen, tuple(alternatives))

    def _target(self, scope: _Scope, screen: Screen, alternatives: tuple[Target, ...]) -> tuple[Target, str | None]:
        template, box = self._template, self._template.box
        boxes: tuple[Box, ...] = ()
        if box and not box.at_point:
            boxes = self._lookup.get(box.path, scope, lambda value: screen.targets(value, box)) or ()
        actions, thought = self._actions(scope, screen, boxes)
        point = next((action.point for action in actions if action.point and action.kind is not Kind.SCROLL), None)
        if box and box.at_point:
            boxes = self._widgets(box, scope, screen, point)
        elements = self._widgets(template.elements, scope, screen, point)
        groups = self._groups_of(scope)
        return Target(actions, screen.size, boxes, elements, alternatives, groups, template.protocol), thought

    def _widgets(self, spec: Boxes | None, scope: _Scope, screen: Screen, point: Point | None) -> tuple[Box, ...]:
        if spec is None or point is None:
            return ()
        return self._lookup.get(spec.path, scope, lambda value: screen.widgets(value, spec, point)) or ()

    def _groups_of(self, scope: _Scope) -> dict[str, str]:
        """Steps share equal groups, since there are many steps and few groups."""
        paths = self._template.groups
        found = tuple(self._lookup.get(where, scope, values.text) for where in paths.values())
        if found not in self._groups:
            self._groups[found] = {name: value for name, value in zip(paths, found, strict=True) if value}
        return self._groups[found]

    def _actions(self, scope: _Scope, screen: Screen, boxes: tuple[Box, ...]) -> tuple[tuple[Action, ...], str | None]:
        template = self._template
        if template.action is None:
            return (self._action(_CLICK, scope, screen, boxes),), None
        scopes = [scope]
        if template.each_action:
            calls = self._lookup.need("action", template.each_action, scope, lambda value: values.items(value) or None)
            scopes = [scope | as_object(call) for call in calls]
        names = [self._lookup.need("action", template.action, inner, values.text) for inner in scopes]
        if template.dialect:
            return self._parse("\n".join(names), template.dialect, screen)
        actions: list[Action] = []
        for name, inner in zip(names, scopes, strict=True):
            rules = template.actions.get(name) or self._folded.get(name.strip().casefold())
            if not rules:
                raise ValueError(f"unknown action {values.brief(name)}; {suggest(name, template.actions)}")
            for rule in rules:
                _append(actions, self._action(rule, inner, screen, boxes))
        return tuple(actions), None

    def _parse(self, text: str, dialect: str, screen: Screen) -> tuple[tuple[Action, ...], str | None]:
        try:
            reply = DIALECTS[dialect].parse(text, screen.scale())
        except ParseError as error:
            raise ValueError(f"unknown action {values.brief(text)} in the dialect {dialect}: {error}") from None
        checked = (
            replace(
                action,
                point=action.point and screen.checked(action.point),
                end=action.end and screen.checked(action.end, SWIPE_OVERSHOOT),
            )
            for action in reply.actions
        )
        return tuple(checked), reply.thought

    def _action(self, rule: ActionRule, scope: _Scope, screen: Screen, boxes: tuple[Box, ...]) -> Action:
        kind, lookup, axes = rule.kind, self._lookup, self._template.axes
        point = self._point(rule, scope, screen, boxes)
        if rule.end:
            end = lookup.need("end", rule.end, scope, lambda end: screen.point(end, axes, overshoot=SWIPE_OVERSHOOT))
            if point and rule.tap_within is not None and share_distance(point, end, screen.size) <= rule.tap_within:
                return Action(Kind.CLICK, point)
            if point == end:
                raise ValueError(f"the {kind} ends where it starts")
            return Action(kind, point, end, Direction.of_swipe(point, end) if point and kind is Kind.SCROLL else None)
        if rule.direction:
            direction = Direction(self._word("direction", rule.direction, scope, list(Direction)))
            return Action(
                kind, point, direction=direction.opposite if self._template.scroll == "content" else direction
            )
        if wheel := rule.wheel or rule.sideways_wheel:
            if not (clicks := lookup.need("wheel amount", wheel, scope, values.number)):
                raise ValueError(f"`{wheel.written}` is 0, so the scroll has no direction")
            forward = Direction.DOWN if rule.wheel else Direction.LEFT  # pyautogui's positive turn, as a finger's way
            return Action(kind, point, direction=forward if clicks > 0 else forward.opposite, amount=abs(clicks))
        if kind is Kind.SYSTEM_BUTTON:
            name = self._word("button", rule.button, scope, list(Button)) if rule.button else rule.do
            return Action(kind, button=Button(name))
        if rule.keys:
            return Action(kind, keys=lookup.need("keys", rule.keys, scope, _keys))
        if rule.text and kind not in (Kind.FINISHED, Kind.IMPOSSIBLE):
            return Action(kind, point, text=lookup.need("text", rule.text, scope, values.text))
        text, seconds = lookup.get(rule.text, scope, values.text), lookup.get(rule.seconds, scope, values.number)
        if seconds and seconds < 0:
            raise ValueError(f"the {kind} lasts {seconds:g} seconds")
        return Action(kind, point, text=text or None, amount=seconds)

    def _point(self, rule: ActionRule, scope: _Scope, screen: Screen, boxes: tuple[Box, ...]) -> Point | None:
        template, at_box = self._template, rule.point is not None and rule.point.key == AT_BOX
        if not at_box and (point := self._lookup.get(rule.point, scope, lambda at: screen.point(at, template.axes))):
            return point
        if at_box or rule.kind in POINTING:
            if boxes:
                return boxes[0].centre
            if template.box and (at_box or rule.point is None):
                raise absent("box", template.box.path, scope)
        if rule.point and (rule.kind in POINTING or rule.end):
            raise absent("point", rule.point, scope)
        return None

    def _word(self, what: str, where: Expression, scope: _Scope, words: list[str]) -> str:
        word = self._lookup.need(what, where, scope, values.text).strip().lower()
        if word not in words:
            raise ValueError(f"unknown {what} {values.brief(word)}; {suggest(word, map(str, words))}")
        return word


def as_object(value: Any) -> _Scope:
    if not isinstance(found := values.structure(value), dict):
        raise ValueError(f"{values.brief(value)} is not an object")
    return found


def _keys(value: Any) -> tuple[str, ...] | None:
    if isinstance(value, str) and value.startswith('["'):
        value = values.structure(value)
    names = value if isinstance(value, list) else re.split(r"(?<=\w)\s*\+\s*", (values.text(value) or "").strip())
    return tuple(name for key in names if (name := values.text(key))) or None


def _append(actions: list[Action], action: Action) -> None:
    """Desktop recordings move the mouse first, and then drag or scroll from there."""
    if actions and actions[-1].kind is Kind.MOVE and action.kind in (Kind.DRAG, Kind.SCROLL):
        start = actions[-1].point
        if action.point in (None, start):
            actions[-1] = replace(action, point=start)
            return
    actions.append(action)

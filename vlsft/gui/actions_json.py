"""An action as plain JSON in the screenshot's own pixels, such as {"action": "click", "point": [540, 1200]}."""

from collections.abc import Callable
from typing import Any

from vlsft.gui.actions import Action
from vlsft.gui.calls import actions_of, call_of_object
from vlsft.gui.geometry import Point


def tidy(number: float) -> float:
    """2.0 is written as 2."""
    return int(number) if float(number).is_integer() else number


def _whole_pixels(point: Point) -> tuple[float, float]:
    return round(point.x), round(point.y)


def to_json(action: Action, write: Callable[[Point], tuple[float, float]] = _whole_pixels) -> dict[str, Any]:
    """A scroll's direction is under `finger`, since "scroll up" means opposite things to different people."""
    fields = {
        "action": action.kind.value,
        "point": action.point and list(write(action.point)),
        "end": action.end and list(write(action.end)),
        "finger": action.direction and action.direction.value,
        "text": action.text,
        "keys": list(action.keys) or None,
        "button": action.button and action.button.value,
        "amount": None if action.amount is None else tidy(action.amount),
    }
    return {name: value for name, value in fields.items() if value is not None}


def from_json(fields: dict[str, Any]) -> Action:
    """Takes what `to_json` gives, and the other names that the dialects know. Raises ParseError, a ValueError."""
    return actions_of([call_of_object(fields)], Point)[0]

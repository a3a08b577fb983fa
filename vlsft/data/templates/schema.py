"""The keys of a dataset template. docs/templates.md explains them."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from vlsft.data.templates.paths import Expression, Where
from vlsft.data.yaml_files import Section, mistake, suggest
from vlsft.gui.actions import Button, Direction, Kind
from vlsft.gui.calls import POINTING
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.scoring import PROTOCOLS

DataFrame = Literal["pixels", "norm1000", "norm1"]
_NEEDS = {
    Kind.DRAG: "end",
    Kind.TYPE: "text",
    Kind.SELECT: "text",
    Kind.OPEN_APP: "text",
    Kind.ANSWER: "text",
    Kind.KEY: "keys",
    Kind.SYSTEM_BUTTON: "button",
}
_TAKES: dict[Kind, tuple[str, ...]] = {
    **dict.fromkeys(POINTING, ("point",)),
    Kind.LONG_PRESS: ("point", "seconds"),
    Kind.DRAG: ("point", "tap_within"),
    Kind.SCROLL: ("point", "end", "direction", "wheel", "sideways_wheel", "tap_within"),
    Kind.TYPE: ("point",),
    Kind.SELECT: ("point",),
    Kind.WAIT: ("seconds",),
    Kind.FINISHED: ("text",),
    Kind.IMPOSSIBLE: ("text",),
}
AT_BOX = "box"


def _one_of(names: Any) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"{name!r} is unknown; {suggest(name, names)}")
        return name

    return AfterValidator(check)


def _or_word(words: Any) -> BeforeValidator:
    return BeforeValidator(lambda given: f"'{given}'" if given in list(words) else given)


_Listed = BeforeValidator(lambda given: given if isinstance(given, list) else [given])


class ActionRule(Section):
    short_for = "do"

    do: Annotated[str, _one_of([*map(str, Kind), *map(str, Button)])]
    point: Where | None = None  # `box` is the middle of the step's box
    end: Where | None = None
    direction: Annotated[Where, _or_word(Direction)] | None = None
    wheel: Where | None = None
    sideways_wheel: Where | None = None
    text: Where | None = None
    keys: Where | None = None
    button: Annotated[Where, _or_word(Button)] | None = None
    seconds: Where | None = None
    tap_within: Annotated[float, Field(ge=0, le=1)] | None = None

    @property
    def kind(self) -> Kind:
        return Kind.SYSTEM_BUTTON if self.do in Button._value2member_map_ else Kind(self.do)

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        needed = _NEEDS.get(self.kind) if self.do == self.kind else None
        if needed and getattr(self, needed) is None:
            raise ValueError(f"{self.do} needs `{needed}`")
        for key in sorted(self.model_fields_set - {"do", needed, *_TAKES.get(self.kind, ())}):
            raise mistake(key, f"{self.do} takes no `{key}`")
        if self.kind is Kind.SCROLL:
            ways = [self.end, self.direction, self.wheel, self.sideways_wheel]
            if sum(way is not None for way in ways) != 1 or (self.end and not self.point):
                raise ValueError("scroll needs one of: `point` and `end`, `direction`, `wheel`, `sideways_wheel`")
        return self


class Boxes(Section):
    path: Where
    form: Literal["xyxy", "xywh", "yxyx", "yxhw"]
    frame: DataFrame | None = None  # where it differs from that of the points
    at_point: bool = False  # these are all the screen's widgets: keep the smallest that holds the point
    max_share: Annotated[float, Field(gt=0, le=1)] = 1  # of the screen, above which such a box is a container

    @model_validator(mode="before")
    @classmethod
    def _states_its_form(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("a box needs its form too, such as {path: bbox, form: xyxy} or {path: bbox, form: xywh}")
        return given


class Template(Section):
    """One form of a dataset. A YAML file with several documents has several."""

    name: str
    description: str = ""
    kind: Literal["gui", "chat"] = "gui"
    keys: tuple[Where, ...] = ()
    when: Where | None = None
    by_name_only: bool = False
    records_folder: str | None = None
    splits: str | None = None
    split: str | None = None

    records: Where | None = None
    episode: Where | None = None
    goal: Where | None = None
    steps: Where | None = None
    step_lists: dict[str, Where] = Field(default_factory=dict)
    step: Where | None = None
    id: Where | None = None
    instruction: Where | None = None
    thought: Where | None = None
    history: Where | None = None
    context_if: Where | None = None
    skip_if: Where | None = None

    image: Where | None = None
    image_folders: Annotated[tuple[str, ...], _Listed] = ()
    size: Where | None = None
    usual_size: tuple[PositiveInt, PositiveInt] = (1920, 1080)
    view: tuple[PositiveInt, PositiveInt] | None = None

    frame: DataFrame | None = None
    axes: Literal["xy", "yx"] = "xy"
    scroll: Literal["finger", "content"] | None = None
    each_action: Where | None = None
    action: Where | None = None
    actions: dict[str, Annotated[tuple[ActionRule, ...], _Listed]] = Field(default_factory=dict)
    dialect: Annotated[str, _one_of(DIALECTS)] | None = None
    box: Boxes | None = None
    elements: Boxes | None = None
    alternatives: Where | None = None
    groups: dict[str, Where] = Field(default_factory=dict)
    protocol: Annotated[str, _one_of(PROTOCOLS)] | None = None

    @property
    def paths(self) -> dict[str, Expression]:
        """By the key that gives them."""
        found = {key: value for key, value in self if isinstance(value, Expression) and key != "records"}
        found |= {f"{key}.path": boxes.path for key, boxes in self if isinstance(boxes, Boxes)}
        found |= {f"groups.{name}": where for name, where in self.groups.items()}
        for name, rules in self.actions.items():
            for rule in rules:
                found |= {f"actions.{name}.{key}": value for key, value in rule if isinstance(value, Expression)}
        return found

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "chat":
            return self
        rules = [rule for listed in self.actions.values() for rule in listed]
        faults = {
            "image": not self.image and "this key is required: where is the screenshot?",
            "frame": not self.frame and "this key is required: are points in pixels, norm1000 or norm1?",
            "goal": not (self.goal or self.instruction) and "give this key or `instruction`: what is the task?",
            "step_lists": self.steps and self.step_lists and "give this key or `steps`, not both",
            "action": not self.action
            and (rules or self.dialect or not self.box)
            and "give this key, or only a `box` for a set in which every target is clicked",
            "actions": self.action
            and bool(rules) == bool(self.dialect)
            and "give either this table or `dialect`, to say what `action` means",
            "scroll": not self.scroll
            and any(rule.direction for rule in rules)
            and "this key is required with a `direction`: is it the way the `finger` moves, or the side of the "
            "`content` that comes into view?",
            "axes": self.dialect and self.axes != "xy" and "a dialect has its own order of axes",
        }
        for key, fault in faults.items():
            if fault:
                raise mistake(key, fault)
        for name, listed in self.actions.items():
            for rule in listed:
                at_box = rule.point.key == AT_BOX if rule.point else rule.kind in POINTING
                if at_box and not self.box:
                    raise mistake("actions", f"{name} needs a `point`, or the template a `box`")
        return self

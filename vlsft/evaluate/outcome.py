"""The one scorer: a reply's text becomes actions in source pixels, and a verdict under each protocol."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vlsft.data.convention import Convention
from vlsft.data.sample import Message, Sample
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Reply
from vlsft.gui.dialects import DIALECTS, ParseError, detect_dialect
from vlsft.gui.frames import Frame, Scale, scale_of
from vlsft.gui.geometry import Size
from vlsft.gui.points import find_points
from vlsft.gui.resize import ResizeRule
from vlsft.gui.scoring import PROTOCOLS, STRICT, judge, undo_rounding
from vlsft.gui.scoring.verdict import Cause, Verdict


@dataclass(frozen=True, slots=True)
class Labels:
    """Sums over the true answer's tokens, as training makes them."""

    tokens: int
    correct: int
    loss: float


@dataclass(frozen=True, slots=True)
class Response:
    text: str
    cut_off: bool = False  # it ran into --max_new_tokens
    labels: Labels | None = None  # only a local model gives these


@dataclass(frozen=True, slots=True)
class Outcome:
    sample: Sample
    response: Response | None
    actions: tuple[Action, ...] = ()
    error: str | None = None  # why the reply could not be parsed
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # by protocol; none where the answer is no action

    @property
    def episode(self) -> str:
        return self.sample.group

    @property
    def same_text(self) -> bool:
        return self.response is not None and self.response.text.strip() == answer_of(self.sample).strip()


def prompt_of(sample: Sample) -> tuple[Message, ...]:
    """What the model is asked: all but the last answer."""
    return sample.messages[:-1] if sample.messages[-1].role == "assistant" else sample.messages


def answer_of(sample: Sample) -> str:
    last = sample.messages[-1]
    return "".join(part for part in last.parts if isinstance(part, str)) if last.role == "assistant" else ""


@dataclass(frozen=True, slots=True)
class ReplyReader:
    frame: Frame
    dialect: str | None  # None reads each reply in the dialect that it looks like
    resize: ResizeRule | None

    def scale(self, screen: Size) -> Scale:
        return scale_of(self.frame, screen, self.resize)

    def read(self, text: str, screen: Size, example: str = "") -> Reply:
        """Raises ParseError. Chat rows keep their own dialects, so that of the true answer, `example`, counts too."""
        dialect = DIALECTS[self.dialect] if self.dialect else detect_dialect(text)
        if dialect is None:
            raise ParseError("it holds no action in any known dialect")
        try:
            return dialect.parse(text, self.scale(screen))
        except ParseError:
            own = detect_dialect(example)
            if own in (None, dialect) or own is not detect_dialect(text):
                raise
            return own.parse(text, self.scale(screen))


def reply_reader(convention: Convention, resize: ResizeRule | None) -> ReplyReader:
    if convention.frame is None:
        raise UserError(
            "The replies hold points, and no frame is recorded for them, as after --coordinates as_written. "
            "Name the frame that the model writes with --reply_coordinates: pixels, norm1000, norm1 or model."
        )
    return ReplyReader(convention.frame, convention.dialect, resize)


def reader_for(samples: Sequence[Sample], convention: Convention, resize: ResizeRule | None) -> ReplyReader:
    """Raises UserError where answers hold points and their frame is unknown. Other answers need none."""
    if convention.frame is None and not any(find_points(answer_of(sample)) for sample in samples):
        convention = replace(convention, frame="pixels")
    return reply_reader(convention, resize)


def score(sample: Sample, response: Response | None, reader: ReplyReader, protocol: str = STRICT.name) -> Outcome:
    """Judge under `protocol`, under strict, and under the dataset's own."""
    target = sample.target
    if target is None:
        return Outcome(sample, response)
    actions: tuple[Action, ...] = ()
    error, fault = None, None
    if response is None:
        fault = Cause.MISSING
    else:
        try:
            actions = reader.read(response.text, target.screen, answer_of(sample)).actions
        except ParseError as failure:
            error, fault = str(failure), Cause.UNPARSABLE
        if response.cut_off:
            fault = Cause.CUT_OFF
    judged = undo_rounding(actions, target, reader.scale(target.screen))
    verdicts = {}
    for name in dict.fromkeys((protocol, STRICT.name, target.protocol or STRICT.name)):
        verdict = judge(PROTOCOLS[name], judged, target)
        verdicts[name] = replace(verdict, cause=fault) if fault and not verdict.correct else verdict
    return Outcome(sample, response, actions, error, verdicts)


def score_all(
    samples: Sequence[Sample], responses: Iterable[Response | None], reader: ReplyReader, protocol: str = STRICT.name
) -> list[Outcome]:
    return [score(sample, response, reader, protocol) for sample, response in zip(samples, responses, strict=True)]

"""What every dataset becomes: chat messages whose points are already in the model's frame."""

from dataclasses import dataclass
from typing import Literal

from vlsft.gui.actions import Target
from vlsft.gui.geometry import Size

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True, slots=True)
class Origin:
    file: str
    record: int  # counted from 1


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    record: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}, record {self.record}: {self.cause}"


@dataclass(frozen=True, slots=True)
class Screenshot:
    """A checked picture on disk. Equal screenshots have equal pixels, so they can be computed once."""

    path: str
    size: Size  # upright, and after `crop`
    fingerprint: str = ""  # follows the content and not the path, to notice changed data
    crop: tuple[int, int, int, int] | None = None


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[str | Screenshot, ...]  # a string is only ever text, whatever it spells
    labelled: bool = False


@dataclass(frozen=True, slots=True)
class Sample:
    id: str  # unique within a run
    dataset: str
    group: str  # the episode, or else the screenshot: kept together by the split and by --group_size
    origin: Origin
    messages: tuple[Message, ...]
    target: Target | None = None  # what the last answer does, where that is known

    @property
    def screenshots(self) -> list[Screenshot]:
        return [part for message in self.messages for part in message.parts if isinstance(part, Screenshot)]


def whole_text(text: str) -> str:
    """Raises ValueError for a lone surrogate: JSON can spell these, and a tokenizer cannot take them."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"its text holds half of a character, {text[error.start]!a}") from None
    return text

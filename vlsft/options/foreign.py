"""What becomes of an ms-swift flag that has no field here. It is never dropped in silence."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from vlsft.errors import UserError


@dataclass(frozen=True)
class Unneeded:
    """Any value leaves the result as it is."""

    reason: str

    def apply(self, label: str, value: Any) -> str | None:
        return f"{label} has no effect: {self.reason}."


@dataclass(frozen=True)
class Unsupported:
    """Only the values that describe what vlsft does anyway are accepted."""

    reason: str
    accepted: tuple[Any, ...] = ()

    def apply(self, label: str, value: Any) -> str | None:
        if value in ([], {}, "") or any(_spells(value, accepted) for accepted in self.accepted):
            return None
        keep = f", or give {' or '.join(map(spelling, self.accepted))}" if self.accepted else ""
        # The value is not shown, since some of these flags hold secrets.
        raise UserError(f"{label} is not supported as given: {self.reason}. Remove it{keep}.")


@dataclass(frozen=True)
class Secret:
    """Handed to a library through its environment variable, and stored nowhere."""

    variable: str

    def apply(self, label: str, value: Any) -> str | None:
        os.environ[self.variable] = str(value)
        return None


ForeignFlag = Unneeded | Unsupported | Secret


def spelling(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return " ".join(map(spelling, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _spells(given: Any, value: Any) -> bool:
    with suppress(ValidationError):
        return bool(TypeAdapter(type(value)).validate_python(given) == value)
    return False
